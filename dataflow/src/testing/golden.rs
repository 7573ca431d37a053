//! Compares a pipeline's output with a file that is kept beside the test.

use std::path::Path;

use crate::{Data, Pipeline, Span, Stream};

const UPDATE: &str = "TIDEWHEEL_UPDATE_GOLDEN";

/// Runs the pipeline that `build` makes, on one worker and on three, and holds the stream that it
/// returns to the JSON Lines in `golden`. A revised stream is written as its changes.
///
/// With `TIDEWHEEL_UPDATE_GOLDEN=1` in the environment, it writes the file first.
///
/// ```
/// # use tidewheel::{prelude::*, testing::assert_golden};
/// # let folder = tempfile::tempdir().unwrap();
/// # let (recording, golden) = (folder.path().join("in"), folder.path().join("out"));
/// # std::fs::write(&recording, "1\n2\n").unwrap();
/// # std::fs::write(&golden, "10\n20\n").unwrap();
/// assert_golden(golden, Span::seconds(1), |pipeline| {
///     let numbers = pipeline.read(files::json::<u32>([&recording])).without_event_time().fail_on_rejects();
///     numbers.map(|number| number * 10)
/// });
/// ```
///
/// # Panics
///
/// At the first line that differs, or if the pipeline fails or the file cannot be read.
#[track_caller]
pub fn assert_golden<T: Data>(
    golden: impl AsRef<Path>,
    refresh: Span,
    build: impl Fn(&Pipeline) -> Stream<T>,
) {
    fn line(value: impl serde::Serialize) -> String {
        serde_json::to_string(&value).expect("a record that can be JSON")
    }
    let (golden, name) = (golden.as_ref(), golden.as_ref().display());
    for workers in [1, 3] {
        let pipeline = Pipeline::new(refresh);
        let stream = build(&pipeline);
        let actual: Box<dyn Fn() -> Vec<String>> = if stream.is_revised() {
            let changes = stream.changes().collect();
            Box::new(move || changes.take().into_iter().map(line).collect())
        } else {
            let values = stream.collect();
            Box::new(move || values.take().into_iter().map(line).collect())
        };
        pipeline.run(workers).unwrap_or_else(|error| panic!("{error}"));
        let actual = actual();
        if workers == 1 && std::env::var_os(UPDATE).is_some_and(|update| update == "1") {
            let text: String = actual.iter().flat_map(|line| [line, "\n"]).collect();
            std::fs::write(golden, text).unwrap_or_else(|error| panic!("cannot write {name}: {error}"));
        }
        let hint = format!("if the output is right, run the test with {UPDATE}=1");
        let expected = std::fs::read_to_string(golden)
            .unwrap_or_else(|error| panic!("cannot read {name}: {error}; {hint}"));
        let expected: Vec<_> = expected.lines().collect();
        for index in 0..actual.len().max(expected.len()) {
            let (actual, expected) = (
                actual.get(index).map_or("(the end)", |line| line),
                *expected.get(index).unwrap_or(&"(the end)"),
            );
            assert!(
                actual == expected,
                "line {} of {name} differs on {workers} workers; {hint}\nexpected: {expected}\n  actual: {actual}",
                index + 1
            );
        }
    }
}
