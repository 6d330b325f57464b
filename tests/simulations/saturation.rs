//! Three accounts are offered three times their quota.

use sluice_simulator::account::{Metering, OutputCharge};
use sluice_simulator::workload::Arrival;

use crate::figures::{Table, at_least, at_most};
use crate::scenario::{ALONE, Layout, MINUTE, QUOTA, SECOND, SINGLE, Scenario, THREE_ACCOUNTS, offering};

pub fn saturated(seed: u64, layout: Layout, minutes: u64) -> Scenario {
    Scenario::new(seed, layout, &THREE_ACCOUNTS).lasting(minutes * MINUTE).flow("a", offering(3 * QUOTA))
}

#[test]
fn the_quota_is_used_under_every_metering() {
    let mut table = Table::default();
    let cases =
        [(Metering::Sliding, ALONE), (Metering::Bucket, ALONE), (Metering::Fixed, ALONE), (Metering::Sliding, SINGLE)];
    for (metering, layout) in cases {
        table.row(&format!("Saturation, {metering:?}, {}", layout.name), |seed| {
            let mut scenario = saturated(seed, layout, 30);
            scenario.accounts.iter_mut().for_each(|(_, rules)| rules.metering = metering);
            let log = scenario.run();
            [log.few_429s(), at_least("used, %", log.used(QUOTA), 95.0)]
        });
    }
    table.check();
}

#[test]
fn long_generations_strand_little() {
    let mut table = Table::default();
    let kinds = [
        ("charged as generated", "counts: {output: as_generated}", OutputCharge::AsGenerated, 93.0),
        ("held in full", "", OutputCharge::OnCompletion, 70.0),
    ];
    for (name, provider, charge, target) in kinds {
        for layout in [ALONE, SINGLE] {
            table.row(&format!("Long replies {name}, {}", layout.name), |seed| {
                let generation = Some(20 * SECOND..60 * SECOND);
                let mut scenario = Scenario { provider, generation, ..saturated(seed, layout, 30) };
                scenario.accounts.iter_mut().for_each(|(_, rules)| rules.output_charge = charge);
                let log = scenario.run();
                [log.few_429s(), at_least("used, %", log.used(QUOTA), target)]
            });
        }
    }
    table.check();
}

#[test]
fn large_requests_are_all_served() {
    let mut table = Table::default();
    for layout in [ALONE, SINGLE] {
        table.row(&format!("Large requests, {}", layout.name), |seed| {
            let policy =
                "classes: {patient: {priority: 1, max_wait: 2m}}\ntenants: {a: {teams: {large: {class: patient}}}}";
            let scenario = saturated(seed, layout, 30).policy(policy);
            let large = scenario.arrivals(offering(1800), 0..28 * MINUTE);
            let log = scenario.sending("a/large", large.map(|it| Arrival { prompt_tokens: 20_000, ..it })).run();
            // A grant that the proxy turns down costs a request the gap that it has waited for.
            let requeued = at_most("sent back to the queue, %", log.share_of(1, |offer| offer.tickets > 1), 10.0);
            [log.few_429s(), at_least("served, %", log.admitted(1), 100.0), requeued]
        });
    }
    table.check();
}
