//! The streams in `tests/cases`, whose answers were worked out from the rules (model-labelled).

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::session::{Ran, Session};

pub fn listing(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn check(folder: &Path, workers: usize) {
    let case: Value = serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
    let session = Session::new();
    let mut command = session.command(&format!("replay --summary summary.json --workers {workers}"));
    command.args(listing(folder).into_iter().filter(|path| !path.ends_with("case.json")));
    command.args(case["flags"].as_array().unwrap().iter().map(|flag| flag.as_str().unwrap()));
    let revisions = Ran::of(&mut command).revisions();

    let summary: Value = serde_json::from_str(&session.read("summary.json")).unwrap();
    for (name, count) in case["summary"].as_object().unwrap() {
        assert_eq!(summary[name], *count, "{name} in {}", folder.display());
    }
    for board in case["boards"].as_array().unwrap() {
        let is_of_board = |revision: &&Value| {
            ["windowEnd", "region", "category"].iter().all(|key| revision[key] == board[key])
        };
        let shown = |revision: &Value| {
            let entries = revision["entries"].as_array().unwrap().iter();
            let entries: Value = entries.map(|entry| json!([entry["videoId"], entry["count"]])).collect();
            json!({"completeness": revision["completeness"], "entries": entries})
        };
        let history: Vec<_> = revisions.iter().filter(is_of_board).map(shown).collect();
        assert!(
            history.ends_with(board["lastRevisions"].as_array().unwrap()),
            "{history:?} in {}",
            folder.display()
        );
    }
}

#[test]
fn every_case_gives_its_stated_answers() {
    let folders = listing(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases"));
    assert!(!folders.is_empty());
    for folder in folders {
        (1..=3).for_each(|workers| check(&folder, workers));
    }
}
