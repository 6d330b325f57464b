//! Runs the target that `SLUICE_FUZZ` names: under libFuzzer if built by `scripts/fuzz`, else on the given files.

#![cfg_attr(fuzzing, no_main)]

mod state;
mod wire;

use std::sync::LazyLock;

struct Target {
    name: &'static str,
    run: fn(&[u8]) -> Option<()>,
    /// Good inputs to start from.
    seeds: fn() -> Vec<Vec<u8>>,
}

const TARGETS: [Target; 9] = [
    Target { name: "request", run: wire::request, seeds: wire::requests },
    Target { name: "reply", run: wire::reply, seeds: wire::replies },
    Target { name: "failure", run: wire::failure, seeds: wire::failures },
    Target { name: "path", run: wire::path, seeds: wire::paths },
    Target { name: "tokens", run: wire::tokens, seeds: wire::requests },
    Target { name: "policy", run: state::policy, seeds: state::policies },
    Target { name: "shared", run: state::shared, seeds: state::shared_values },
    Target { name: "store", run: state::store, seeds: state::stores },
    Target { name: "message", run: state::message, seeds: state::messages },
];

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("SLUICE_FUZZ").unwrap_or_default();
    let names = TARGETS.map(|target| target.name).join(", ");
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| panic!("set SLUICE_FUZZ to one of {names}"))
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});

#[cfg_attr(not(fuzzing), expect(dead_code))]
fn plant_seeds() {
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        std::fs::write(format!("{}/seed-{number}", TARGET.name), seed).expect("a corpus folder of the target's name");
    }
}

#[cfg(not(fuzzing))]
fn main() {
    for path in std::env::args().skip(1) {
        (TARGET.run)(&std::fs::read(path).expect("a readable file"));
    }
}

#[test]
fn every_seed_gets_through_its_target() {
    for Target { name, run, seeds } in TARGETS.into_iter().filter(|target| target.name != "tokens") {
        let seeds = seeds();
        assert!(!seeds.is_empty() && seeds.iter().all(|seed| run(seed).is_some()), "{name}");
    }
}
