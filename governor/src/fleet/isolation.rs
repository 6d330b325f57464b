//! What a sidecar that has lost its store must assume: that another one may have become active.
//!
//! Only the proxies can tell. One that falls silent may have gone over, so its part of every limit is left alone.
//! One that is in step though some of its reports went elsewhere has been answered by a rival.

use std::collections::BTreeSet;

use super::{Authority, Extent, Report};
use crate::ledger::Holder;

#[derive(Default)]
pub(super) struct Isolation {
    pub lost: BTreeSet<Holder>,
    has_rival: bool,
}

impl Authority {
    /// Says whether the store is out of reach, and with it the knowledge that no other sidecar is active.
    pub fn set_isolated(&mut self, is_isolated: bool) {
        self.isolation = is_isolated.then(|| self.isolation.take().unwrap_or_default());
    }

    /// Whether another sidecar has answered one of its proxies while it was isolated.
    pub fn has_rival(&self) -> bool {
        self.isolation.as_ref().is_some_and(|isolation| isolation.has_rival)
    }

    /// The part of every limit that is left to the proxies which it has lost.
    pub(super) fn ceded(&self) -> f64 {
        let Some(lost) = self.isolation.as_ref().map(|it| it.lost.len()).filter(|lost| *lost > 0) else { return 0.0 };
        lost as f64 / (lost + self.proxies.values().filter(|proxy| !proxy.silent).count()) as f64
    }

    pub(super) fn look_for_rival(&mut self, report: &Report) {
        let Some(proxy) = self.proxies.get_mut(&report.proxy) else { return };
        // After a call that failed, a proxy starts again with a hello.
        let skipped = proxy.joined && report.extent != Extent::Hello && report.sequence > proxy.seen.saturating_add(1);
        proxy.seen = proxy.seen.max(report.sequence);
        self.isolation.iter_mut().for_each(|isolation| isolation.has_rival |= skipped);
    }
}
