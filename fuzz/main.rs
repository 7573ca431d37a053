//! Runs the target that `FUZZ_TARGET` names. They share one program, since each would take minutes to build.

#![no_main]

use std::sync::LazyLock;

mod targets;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").expect("fuzz/run sets it");
    targets::ALL.iter().find(|(known, _)| *known == name).expect("there is no such target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
