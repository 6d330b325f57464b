//! Tenants, teams and classes compete for one quota.

use sluice_simulator::account::{Limits, Rules};
use sluice_simulator::workload::{Arrival, Workload};

use crate::figures::{Table, at_least, at_most};
use crate::scenario::{ALONE, Layout, MINUTE, QUOTA, SECOND, SINGLE, Scenario, THREE_ACCOUNTS, fleet, offering};

/// With no shares, an idle quota goes to whoever comes first. Weights are judged after that.
const FIRST_COME: u64 = MINUTE;
const OWNER_AND_BATCH: &str = "tenants: {a: {share: 30%}, b: {class: batch}}";

/// Flow 0: `b` sends ten times the quota. A large quota sees as many requests in a shorter run.
fn flood(seed: u64, layout: Layout, accounts: &[u64], policy: &str) -> Scenario {
    let quota: u64 = accounts.iter().sum();
    let length = if quota > QUOTA { 5 * MINUTE } else { 30 * MINUTE };
    Scenario::new(seed, layout, accounts).lasting(length).policy(policy).flow("b", offering(10 * quota))
}

/// 80% of a share of 30%.
fn modest(quota: u64, mean_prompt_tokens: f64) -> Workload {
    Workload { mean_prompt_tokens, ..Workload::default() }.offering_tpm(0.8 * 0.3 * quota as f64)
}

fn some_moment(seed: u64, before: u64) -> u64 {
    fastrand::Rng::with_seed(seed).u64(..before)
}

#[test]
fn an_idle_share_is_lent() {
    let mut table = Table::default();
    for layout in [ALONE, SINGLE, fleet()] {
        table.row(&format!("Owner idle, {}", layout.name), |seed| {
            let log = flood(seed, layout, &[QUOTA], OWNER_AND_BATCH).run();
            [log.few_429s(), at_least("used, %", log.used(QUOTA), 89.0)]
        });
    }
    table.check();
}

fn owner_wakes(accounts: &[u64], prompt: f64, target: f64) {
    let (mut table, quota) = (Table::default(), accounts.iter().sum());
    for layout in [ALONE, fleet()] {
        let name =
            format!("Owner wakes, {}k TPM on {}, prompts of {prompt}, {}", quota / 1000, accounts.len(), layout.name);
        table.row(&name, |seed| {
            let scenario = flood(seed, layout, accounts, OWNER_AND_BATCH);
            let start = some_moment(seed, scenario.length / 3);
            let log = scenario.flow_from(start, "a", modest(quota, prompt)).run();
            [log.few_429s(), at_least("owner admitted, %", log.admitted(1), target)]
        });
    }
    table.check();
}

#[test]
fn an_owner_with_small_prompts_gets_its_share_back() {
    owner_wakes(&[QUOTA], 300.0, 99.0);
}

#[test]
fn an_owner_with_large_prompts_gets_its_share_back() {
    owner_wakes(&[QUOTA], 1500.0, 97.0);
}

#[test]
fn an_owner_gets_its_share_of_three_accounts_back() {
    owner_wakes(&THREE_ACCOUNTS, 1500.0, 97.0);
}

#[test]
fn an_owner_with_small_prompts_gets_its_share_of_a_large_quota_back() {
    owner_wakes(&[10 * QUOTA], 300.0, 99.0);
}

#[test]
fn an_owner_with_large_prompts_gets_its_share_of_a_large_quota_back() {
    owner_wakes(&[10 * QUOTA], 1500.0, 99.0);
}

#[test]
fn another_owners_cold_burst_leaves_a_share_free() {
    let mut table = Table::default();
    for layout in [ALONE, SINGLE, fleet()] {
        table.row(&format!("Owner wakes in the first minute of a flood that owns 70%, {}", layout.name), |seed| {
            let scenario = flood(seed, layout, &[QUOTA], "tenants: {a: {share: 30%}, b: {share: 70%, class: batch}}");
            let log = scenario.flow_from(some_moment(seed, MINUTE), "a", modest(QUOTA, 1500.0)).run();
            [log.few_429s(), at_least("owner admitted, %", log.admitted(1), 95.0)]
        });
    }
    table.check();
}

/// Each of the callers that `prefix` and a number name wants half of the quota. `claim` writes its weight or share.
fn greedy(scenario: Scenario, prefix: &str, weights: &[f64], claim: impl Fn(f64) -> String) -> (Scenario, String) {
    let entries = weights.iter().enumerate().map(|(place, weight)| format!("t{place}: {{{}}}", claim(*weight)));
    let send = |scenario: Scenario, place| scenario.flow(&format!("{prefix}t{place}"), offering(QUOTA / 2));
    ((0..weights.len()).fold(scenario, send), entries.collect::<Vec<_>>().join(", "))
}

fn ten_tenants(name: &str, from: u64, claim: impl Fn(f64) -> String) {
    let (mut table, weights) = (Table::default(), [2.0, 3.0, 5.0, 6.0, 8.0, 10.0, 12.0, 15.0, 18.0, 21.0]);
    for layout in [ALONE, fleet()] {
        table.row(&format!("Ten greedy tenants {name}, {}", layout.name), |seed| {
            let (scenario, tenants) = greedy(Scenario::new(seed, layout, &[QUOTA]), "", &weights, &claim);
            let log = scenario.policy(format!("tenants: {{{tenants}}}")).run();
            let target = if layout.proxies > 1 { 10.0 } else { 5.0 };
            let unfairness = at_most("off its part, %", log.unfairness(&weights, from), target);
            [log.few_429s(), unfairness, at_least("used, %", log.used(QUOTA), 89.0)]
        });
    }
    table.check();
}

#[test]
fn greedy_tenants_get_their_shares() {
    ten_tenants("with shares", 0, |share| format!("share: {share}%"));
}

#[test]
fn greedy_tenants_that_can_wait_are_served_by_weight() {
    ten_tenants("with weights, batch", FIRST_COME, |weight| format!("weight: {weight}, class: batch"));
}

#[test]
fn workers_that_take_turns_keep_up_with_a_large_quota() {
    const LARGE: u64 = 100 * QUOTA;
    let mut table = Table::default();
    table.row("Two batch tenants on 20M TPM, no sidecar", |seed| {
        let tenants = "tenants: {a: {class: batch, weight: 0.1}, b: {class: batch, weight: 0.2}}";
        let scenario = Scenario::new(seed, ALONE, &[LARGE]).lasting(2 * MINUTE).policy(tenants);
        let log = scenario.flow("a", offering(LARGE)).flow("b", offering(LARGE)).run();
        [log.few_429s(), at_least("used after a minute, %", log.used_between(MINUTE, log.end, LARGE), 95.0)]
    });
    table.check();
}

#[test]
fn greedy_tenants_that_cannot_wait_are_served_by_weight() {
    ten_tenants("with weights", FIRST_COME, |weight| format!("weight: {weight}"));
}

#[test]
fn greedy_teams_get_their_parts_of_their_tenants_share() {
    let mut table = Table::default();
    for layout in [ALONE, SINGLE] {
        table.row(&format!("Three greedy teams beside a greedy tenant, {}", layout.name), |seed| {
            let share = |share| format!("share: {share}%");
            let (scenario, teams) = greedy(Scenario::new(seed, layout, &[QUOTA]), "a/", &[20.0, 30.0, 50.0], share);
            let policy = format!("tenants: {{a: {{share: 60%, teams: {{{teams}}}}}, b: {{share: 40%}}}}");
            let log = scenario.policy(policy).flow("b", offering(QUOTA)).run();
            [log.few_429s(), at_most("off its part, %", log.unfairness(&[12.0, 18.0, 30.0, 40.0], 0), 5.0)]
        });
    }
    table.check();
}

#[test]
fn a_lone_tenants_cold_burst_goes_at_once() {
    let mut table = Table::default();
    for layout in [ALONE, SINGLE, fleet()] {
        table.row(&format!("Cold burst of half a minute's quota, {}", layout.name), |seed| {
            let scenario = Scenario::new(seed, layout, &[QUOTA]).lasting(SECOND);
            let burst = scenario.arrivals(offering(QUOTA), 0..30 * SECOND).map(|it| Arrival { at_ms: 0, ..it });
            let mut tokens = 0;
            let log = scenario
                .sending(
                    "a",
                    burst.take_while(|it| {
                        tokens += it.prompt_tokens + it.output_tokens;
                        tokens <= QUOTA / 2
                    }),
                )
                .run();
            // A round trip to the sidecar takes up to 10 ms.
            let at_once = log.share_of(0, |offer| offer.served_at.is_some() && offer.waited <= 10);
            [log.few_429s(), at_least("admitted at once, %", at_once, 100.0)]
        });
    }
    table.check();
}

#[test]
fn a_higher_priority_needs_no_share_against_a_flood() {
    let mut table = Table::default();
    for layout in [ALONE, SINGLE] {
        table.row(&format!("Interactive with no share against a flood, {}", layout.name), |seed| {
            let scenario = flood(seed, layout, &[QUOTA], "tenants: {a: {}, b: {class: batch}}");
            let log = scenario.flow_from(some_moment(seed, 10 * MINUTE), "a", modest(QUOTA, 300.0)).run();
            [log.few_429s(), at_least("admitted, %", log.admitted(1), 95.0), at_least("used, %", log.used(QUOTA), 89.0)]
        });
    }
    table.check();
}

#[test]
fn a_flood_leaves_an_owner_its_share_of_a_daily_limit() {
    const TPD: u64 = 1_000_000;
    let mut table = Table::default();
    for layout in [ALONE, SINGLE] {
        table.row(&format!("Owner wakes after a flood on a daily limit, {}", layout.name), |seed| {
            let rules = Rules { limits: Limits { tpd: Some(TPD), ..Limits::default() }, ..Rules::default() };
            let mut scenario = Scenario::new(seed, layout, &[]).lasting(10 * MINUTE).policy(OWNER_AND_BATCH);
            scenario.accounts.push((format!("models: {{m: {{tpd: {TPD}}}}}"), rules));
            // By then the day has begun on every clock.
            let log =
                scenario.flow_from(MINUTE, "b", offering(TPD / 2)).flow_from(5 * MINUTE, "a", offering(TPD / 5)).run();
            let part = |flow| 100.0 * log.tokens_of(flow, 0) / TPD as f64;
            [log.few_429s(), at_least("flood's part, %", part(0), 66.5), at_least("owner's part, %", part(1), 28.5)]
        });
    }
    table.check();
}
