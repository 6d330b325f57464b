//! Affinity, ramps and rollouts.

use sluice_governor::fleet::RolloutState;
use sluice_simulator::account::{Acceleration, PromptCache};
use sluice_simulator::workload::{Arrival, Workload};

use crate::figures::{Table, at_least, at_most};
use crate::scenario::{ALONE, MINUTE, QUOTA, SINGLE, Scenario, fleet, offering, tpm};

#[test]
fn affinity_raises_cache_hits() {
    let mut table = Table::default();
    for layout in [ALONE, fleet()] {
        let hits = |seed, affinity| {
            let scenario = Scenario::new(seed, layout, &[1_000_000; 4]).lasting(5 * MINUTE);
            let mut scenario = Scenario { affinity, conversations: Some(100), ..scenario };
            scenario.accounts.iter_mut().for_each(|(_, rules)| rules.cache = Some(PromptCache::default()));
            let turns = scenario.arrivals(Workload { rate: 8.0, ..Workload::default() }, 0..scenario.length);
            let log = scenario.sending("a", turns.map(|it| Arrival { prompt_tokens: 4000, ..it })).run();
            log.share_of(0, |offer| offer.cached_tokens > 0)
        };
        table.row(&format!("Conversations of 8 turns on 4 accounts, {}", layout.name), |seed| {
            let (with, without) = (hits(seed, true), hits(seed, false));
            [at_least("cache hits, %", with, 80.0), at_least("points above plain scoring", with - without, 20.0)]
        });
    }
    table.check();
}

#[test]
fn a_ramp_keeps_a_cold_start_within_an_acceleration_limit() {
    let mut table = Table::default();
    for layout in [ALONE, SINGLE, fleet()] {
        table.row(&format!("Cold start against an acceleration limit, {}", layout.name), |seed| {
            let mut scenario = Scenario::new(seed, layout, &[QUOTA]).lasting(16 * MINUTE);
            let (fields, rules) = &mut scenario.accounts[0];
            fields.push_str(", ramp: {tokens: 30000, growth: 50%}");
            rules.acceleration = Some(Acceleration { floor: 40_000, factor: 2.0 });
            let log = scenario.flow("a", offering(3 * QUOTA)).run();
            // Use comes in waves of one window and one slot, so only whole waves are a fair measure.
            let used = log.used_between(7 * MINUTE, 7 * MINUTE + 8 * 61_100, QUOTA);
            [at_most("429s, %", log.refused(0), 0.0), at_least("used after 7 minutes, %", used, 90.0)]
        });
    }
    table.check();
}

#[test]
fn a_rollout_onto_a_failing_target_pauses_by_itself() {
    let mut table = Table::default();
    table.row(&format!("Rollout onto a target that refuses all, {}", fleet().name), |seed| {
        let rollout = "rollout: {to: p/new, over: 10m}";
        let policy = format!("tenants: {{a: {{}}}}\nprofiles: {{m: {{targets: p/m, {rollout}}}}}");
        let mut scenario = Scenario::new(seed, fleet(), &[10 * QUOTA]).lasting(3 * MINUTE).policy(policy);
        scenario.accounts.push(("models: {new: {}}".into(), tpm(0)));
        let log = scenario.flow("a", offering(3 * QUOTA)).run();
        let rollout = &log.status.as_ref().unwrap().rollouts[0];
        assert_eq!(rollout.state, RolloutState::Paused);
        [at_most("moved when it paused, %", 100.0 * rollout.part, 10.0), at_least("served, %", log.admitted(0), 100.0)]
    });
    table.check();
}
