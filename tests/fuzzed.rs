//! The fuzzer's seeds and findings.

#[path = "../fuzz/targets/mod.rs"]
mod targets;

#[test]
fn each_target_passes_its_seeds_and_all_that_it_once_failed() {
    for (name, check) in targets::ALL {
        let seeds = std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let run = |path: std::path::PathBuf| {
            println!("{}", path.display());
            check(&std::fs::read(path).unwrap());
        };
        assert!(seeds.map(|seed| run(seed.unwrap().path())).count() > 0);
    }
}
