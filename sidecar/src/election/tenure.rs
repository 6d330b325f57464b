//! Until when the holder of the lease may serve. All times are its own uptime.
//!
//! A lease that the store renewed at `t` runs until `t + LEASE`. While the store does not answer, the holder needs the
//! word of every standby instead: one that confirms a beat of time `t` will not take over before `t + LEASE`.

use foldhash::HashMap;
use sluice_governor::Span;

use crate::store::LEASE;

/// The holder stops this much sooner than others may start, for clocks that run at different rates.
const MARGIN: Span = Span(250);

#[derive(Default)]
pub struct Tenure {
    until: Span,
    /// Each standby, with the last beat that it confirmed.
    standbys: HashMap<u64, Span>,
    retired: bool,
}

fn lease_from(start: Span) -> Span {
    start + Span(LEASE.0 - MARGIN.0)
}

impl Tenure {
    pub fn holds(&self, now: Span) -> bool {
        now < self.until && !self.retired
    }

    pub fn standbys(&self) -> usize {
        self.standbys.len()
    }

    /// The store granted a lease that was asked for at `asked`, and named the standbys that it knows.
    pub fn renewed(&mut self, asked: Span, registered: &[u64]) {
        self.until = lease_from(asked);
        self.standbys.retain(|id, confirmed| registered.contains(id) || lease_from(*confirmed) > asked);
        registered.iter().for_each(|id| _ = self.standbys.entry(*id).or_default());
    }

    /// Nobody can take the store from this process.
    pub fn locked(&mut self) {
        self.until = Span(u64::MAX);
    }

    pub fn confirmed(&mut self, standby: u64, beat: Span) {
        let latest = self.standbys.entry(standby).or_default();
        *latest = beat.max(*latest);
    }

    pub fn store_failed(&mut self, now: Span) {
        let vouched = self.standbys.values().copied().fold(now, Span::min);
        self.until = self.until.max(lease_from(vouched));
    }

    /// It stops at once, until the store says who is active.
    pub fn yield_to_rival(&mut self) {
        self.until = Span::ZERO;
    }

    pub fn retire(&mut self) {
        self.retired = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn renewed_at_10s(standbys: &[u64]) -> Tenure {
        let mut tenure = Tenure::default();
        tenure.renewed(Span(10_000), standbys);
        tenure
    }

    #[test]
    fn it_ends_before_the_lease_does() {
        let tenure = renewed_at_10s(&[]);
        assert!(tenure.holds(Span(12_000)));
        assert!(!tenure.holds(Span(10_000 + LEASE.0 - 1)));
    }

    #[test]
    fn alone_it_goes_on_without_the_store() {
        let mut tenure = renewed_at_10s(&[]);
        tenure.store_failed(Span(60_000));
        assert!(tenure.holds(Span(61_000)));
    }

    #[test]
    fn without_the_store_it_lasts_as_long_as_the_oldest_word() {
        let mut tenure = renewed_at_10s(&[1, 2]);
        tenure.confirmed(1, Span(20_000));
        tenure.store_failed(Span(20_000));
        assert!(!tenure.holds(Span(20_000)), "the second standby has said nothing");
        tenure.confirmed(2, Span(19_000));
        tenure.store_failed(Span(20_000));
        assert!(tenure.holds(Span(21_000)));
        assert!(!tenure.holds(Span(19_000 + LEASE.0)));
    }

    #[test]
    fn a_standby_counts_while_the_store_or_its_own_calls_tell_of_it() {
        let mut tenure = renewed_at_10s(&[1, 2]);
        tenure.confirmed(3, Span(19_500));
        tenure.renewed(Span(20_000), &[2]);
        assert_eq!(tenure.standbys(), 2);
        tenure.renewed(Span(30_000), &[]);
        assert_eq!(tenure.standbys(), 0);
    }
}
