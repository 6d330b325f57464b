//! Many proxies share one quota through the sidecar, and parts of the fleet fail.

use sluice_simulator::account::{Limits, Rules};
use sluice_simulator::workload::Workload;

use crate::figures::{Table, at_least, at_most};
use crate::log::Offer;
use crate::saturation::saturated;
use crate::scenario::{ALONE, Fault, LARGE_FLEET, MINUTE, QUOTA, SECOND, SINGLE, Scenario, fleet, offering};

#[test]
fn a_fleet_uses_the_quota_wherever_traffic_enters() {
    let mut table = Table::default();
    for (layout, minutes) in [(fleet(), 30), (LARGE_FLEET, 5)] {
        table.row(&format!("Saturation, {}", layout.name), |seed| {
            let log = saturated(seed, layout, minutes).run();
            [log.few_429s(), at_least("used, %", log.used(QUOTA), 95.0)]
        });
    }
    table.check();
}

#[test]
fn with_room_proxies_decide_alone() {
    const ROOMY: u64 = 10_400_000;
    let mut table = Table::default();
    for layout in [SINGLE, fleet(), LARGE_FLEET] {
        table.row(&format!("Half load at 50 requests a second, {}", layout.name), |seed| {
            let log = Scenario::new(seed, layout, &[ROOMY]).lasting(5 * MINUTE).flow("a", offering(ROOMY / 2)).run();
            let local = log.share_of(0, |offer| offer.served_at.is_some() && offer.tickets == 0);
            [log.few_429s(), at_least("decided locally, %", local, 99.9)]
        });
    }
    table.check();
}

#[test]
fn a_limit_smaller_than_the_fleet_is_kept_and_used() {
    let mut table = Table::default();
    table.row(&format!("An RPM of 3, {}", fleet().name), |seed| {
        let mut scenario = Scenario::new(seed, fleet(), &[]);
        let rules = Rules { limits: Limits { rpm: Some(3), ..Limits::default() }, ..Rules::default() };
        scenario.accounts.push(("models: {m: {rpm: 3}}".into(), rules));
        let log = scenario.flow("a", Workload { rate: 2.0, ..Workload::default() }).run();
        [at_most("429s, %", log.refused(0), 0.0), at_least("a minute", log.served(..).count() as f64 / 30.0, 2.9)]
    });
    table.check();
}

#[test]
fn traffic_flows_while_the_sidecar_is_down() {
    let mut table = Table::default();
    for layout in [SINGLE, fleet()] {
        table.row(&format!("Sidecar down for 5 minutes, {}", layout.name), |seed| {
            let (from, to) = (2 * MINUTE + seed * 2900, 7 * MINUTE + seed * 2900);
            let log =
                saturated(seed, layout, 10).faults([(from, Fault::SidecarStops), (to, Fault::SidecarStarts)]).run();
            [log.few_429s(), at_least("used meanwhile, %", log.used_between(from, to, QUOTA), 50.0)]
        });
    }
    table.check();
}

#[test]
fn a_restarted_sidecar_forgets_nothing() {
    let mut table = Table::default();
    for layout in [SINGLE, fleet()] {
        table.row(&format!("Sidecar killed every 47 s, {}", layout.name), |seed| {
            let restart = |at| [(at, Fault::SidecarStops), (at + SECOND, Fault::SidecarStarts)];
            let faults: Vec<_> = (0..12).flat_map(|nth| restart(nth * 47 * SECOND + seed * 490)).collect();
            let log = saturated(seed, layout, 10).faults(faults).run();
            [log.few_429s(), at_least("used, %", log.used(QUOTA), 90.0)]
        });
    }
    table.check();
}

/// Proxies learn of its return one by one, and until then each goes on spending its own part.
#[test]
fn a_sidecar_that_returns_hands_out_nothing_that_proxies_are_still_spending() {
    const WINDOW: u64 = 4 * SECOND;
    let mut table = Table::default();
    table.row(&format!("Sidecar back after 6 s, 30 times, windows of 4 s, {}", fleet().name), |seed| {
        let outage = |nth: u64| [(nth * 9100 + 2000, Fault::SidecarStops), (nth * 9100 + 8000, Fault::SidecarStarts)];
        let mut scenario = Scenario::new(seed, fleet(), &[]).lasting(274 * SECOND);
        let fields = format!("models: {{m: {{windows: [{{requests: 100, per: {WINDOW}ms}}]}}}}");
        let limits = Limits { rpm: Some(100), ..Limits::default() };
        scenario.accounts.push((fields, Rules { limits, window_ms: WINDOW, ..Rules::default() }));
        let scenario = scenario.faults((0..30).flat_map(outage).collect::<Vec<_>>());
        [at_most("429s, %", scenario.flow("a", Workload { rate: 150.0, ..Workload::default() }).run().refused(0), 0.0)]
    });
    table.check();
}

#[test]
fn a_dead_proxys_leases_come_back() {
    let mut table = Table::default();
    table.row(&format!("A proxy dies holding leases, {}", fleet().name), |seed| {
        let death = 30 * SECOND + seed * 330;
        let scenario = Scenario::new(seed, fleet(), &[QUOTA]).faults([(death, Fault::ProxyDies(0))]);
        let arrivals = scenario.arrivals(offering(QUOTA / 2), 0..death);
        // A run ends a second after its length.
        let log = scenario.lasting(death + 64 * SECOND).sending("a", arrivals).run();
        let scopes = log.status.as_ref().unwrap().scopes.iter();
        let stranded = scopes.flat_map(|scope| &scope.limits).map(|limit| limit.used + limit.held).sum::<u64>();
        // The living proxies' last replies may end after the death, and count for a minute from then.
        let late = log.served(death - 20 * SECOND..).map(|offer| offer.arrival.output_tokens).sum::<u64>();
        [log.few_429s(), at_most("tokens stranded after 65 s", stranded.saturating_sub(late) as f64, 0.0)]
    });
    table.check();
}

#[test]
fn dead_workers_strand_nothing() {
    let mut table = Table::default();
    for layout in [ALONE, SINGLE] {
        table.row(&format!("A worker dies every 67 s, {}", layout.name), |seed| {
            let deaths: Vec<_> = (1..9).map(|nth| (nth * 67 * SECOND, Fault::WorkerDies(0))).collect();
            let log = saturated(seed, layout, 10).faults(deaths).run();
            [log.few_429s(), at_least("used, %", log.used(QUOTA), 90.0)]
        });
    }
    table.check();
}

/// By how much, in percent, the busiest minute since `from` passes the quota when two proxies are cut off.
fn overshoot_in_partition(seed: u64, from: u64, more_faults: &[(u64, Fault)]) -> f64 {
    let cut = |proxy| [(2 * MINUTE, Fault::CutOff(proxy)), (7 * MINUTE, Fault::Reconnected(proxy))];
    let mut scenario = saturated(seed, fleet(), 9).faults([&cut(3), &cut(4), more_faults].concat());
    scenario.accounts.iter_mut().for_each(|(_, rules)| *rules = Rules::default());
    let log = scenario.run();
    let minute_from = |second| log.served(second * SECOND..second * SECOND + MINUTE).map(Offer::tokens).sum::<u64>();
    let peak = (from / SECOND..8 * 60).map(minute_from).max().unwrap();
    100.0 * peak as f64 / QUOTA as f64 - 100.0
}

/// The proxy that is cut off takes its equal part, which the sidecar may hand out too.
#[test]
fn a_partial_partition_overshoots_by_at_most_the_lost_proxies_parts() {
    let mut table = Table::default();
    table.row(&format!("2 of {} cut off for 5 minutes", fleet().name), |seed| {
        [at_most("peak above the quota, %", overshoot_in_partition(seed, 0, &[]), 200.0 / fleet().proxies as f64)]
    });
    table.check();
}

#[test]
fn a_sidecar_without_its_store_leaves_lost_proxies_their_parts() {
    let mut table = Table::default();
    table.row(&format!("2 of {} cut off from a sidecar without its store", fleet().name), |seed| {
        let overshoot = overshoot_in_partition(seed, 3 * MINUTE, &[(MINUTE, Fault::SidecarLosesStore)]);
        [at_most("peak above the quota after a window, %", overshoot, 0.0)]
    });
    table.check();
}
