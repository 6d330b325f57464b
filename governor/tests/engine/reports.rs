//! How soon and how often the sidecar hears of callers' counts.

use sluice_governor::Span;

use crate::rig::{Rig, call, policy, used};

const ROUND: Span = Span(100);

/// Tenants that each send one request in every round.
struct Crowd {
    rig: Rig,
    tenants: Vec<&'static str>,
    rounds: u64,
}

impl Crowd {
    fn new(size: usize, rpm: u64) -> Crowd {
        let listed: Vec<_> = (0..size).map(|number| format!("t{number}: {{limits: {{rpm: {rpm}}}}}")).collect();
        let rig = Rig::new(&policy("models: {m: {}}", &format!("tenants: {{{}}}", listed.join(", "))), true);
        Crowd { rig, tenants: (0..size).map(|number| &*format!("tenant/t{number}").leak()).collect(), rounds: 0 }
    }

    fn play_round(&mut self) {
        for tenant in &self.tenants {
            let id = self.rig.submit(call(1).by(tenant));
            let flight = self.rig.decided.remove(&id).expect("no wait").unwrap();
            self.rig.owner(&flight).borrow_mut().settle(flight, &used(1, 0), self.rig.now);
        }
        self.rounds += 1;
        self.rig.wait(ROUND);
    }

    /// The most rounds by which the sidecar's count of a tenant is behind.
    fn lag(&mut self) -> u64 {
        let scopes = self.rig.sidecar.as_mut().unwrap().status(self.rig.now).scopes;
        let counted = |tenant: &&str| scopes.iter().find(|it| &*it.key == *tenant).unwrap().limits[0].used;
        self.tenants.iter().map(|tenant| self.rounds - counted(tenant)).max().unwrap()
    }
}

#[test]
fn among_many_callers_a_scope_is_reported_as_often_as_its_lease_calls_for() {
    // A lease is a twelfth of the limit.
    for (size, rpm, most_lag, most_reports) in [(10, 1_000_000, 2, 202), (100, 1_000_000, 42, 7), (100, 1200, 22, 22)] {
        let mut crowd = Crowd::new(size, rpm);
        for _ in 0..200 {
            crowd.play_round();
            assert!(crowd.lag() <= most_lag, "{size} at {rpm}: {} rounds behind", crowd.lag());
        }
        let reports = crowd.tenants.iter().map(|tenant| crowd.rig.reported[*tenant]).max().unwrap();
        assert!(reports <= most_reports, "{size} at {rpm}: {reports} reports");
    }
}

#[test]
fn the_counts_of_many_tenants_that_use_their_leases_reach_the_sidecar_within_a_second() {
    // One request is a tenth of a lease.
    let mut crowd = Crowd::new(100, 120);
    let mut longest_lag = 0;
    for _ in 0..30 {
        crowd.play_round();
        longest_lag = longest_lag.max(crowd.lag());
    }
    assert!((3..=10).contains(&longest_lag), "{longest_lag} rounds");
}

#[test]
fn a_proxy_that_goes_quiet_reports_all_that_it_had_put_off() {
    let mut crowd = Crowd::new(100, 1_000_000);
    (0..20).for_each(|_| crowd.play_round());
    assert!(crowd.lag() > 10);
    crowd.rig.wait(Span(300));
    assert_eq!(crowd.lag(), 0);
}
