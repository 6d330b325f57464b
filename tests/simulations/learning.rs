//! The policy is wrong about an account, and Sluice must learn from its answers. Figures start after two minutes.

use crate::figures::{Table, at_least, at_most};
use crate::scenario::{ALONE, Flow, MINUTE, QUOTA, SINGLE, Scenario, offering, tpm};

fn learns(name: &str, most_429s: f64, least_used: f64, twist: impl Fn(&mut Scenario)) {
    let mut table = Table::default();
    for layout in [ALONE, SINGLE] {
        table.row(&format!("Twice the real limit configured, {name}, {}", layout.name), |seed| {
            let mut scenario = Scenario::new(seed, layout, &[2 * QUOTA]).flow("a", offering(3 * QUOTA));
            scenario.accounts[0].1 = tpm(QUOTA);
            twist(&mut scenario);
            let log = scenario.run();
            let used = log.used_between(2 * MINUTE, log.end, QUOTA);
            [at_most("429s, %", log.refused(2 * MINUTE), most_429s), at_least("used, %", used, least_used)]
        });
    }
    table.check();
}

#[test]
fn headers_lower_a_limit() {
    learns("limit headers", 0.1, 95.0, |scenario| scenario.limit_headers = true);
}

#[test]
fn refusals_lower_a_limit() {
    learns("only retry-after", 0.3, 95.0, |_| {});
}

#[test]
fn an_outside_consumer_is_left_room() {
    learns("an outsider wants 40%", 0.6, 45.0, |scenario| {
        scenario.limit_headers = true;
        let arrivals = scenario.arrivals(offering(QUOTA * 2 / 5), 0..scenario.length).collect();
        scenario.flows.push(Flow { caller: None, arrivals });
    });
}
