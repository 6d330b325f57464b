//! A sidecar takes over a fleet whose proxies have been spending without it.

use sluice_governor::fleet::{Authority, CATCH_UP, Extent, PolicyRef, Reply, Report};
use sluice_governor::{Policy, Span, Time};

use crate::rig::{at, model};

/// Whether a proxy's report is answered with anything to spend.
fn is_leased(sidecar: &mut Authority, proxy: u64, extent: Extent, now: Time) -> bool {
    let policy = PolicyRef { digest: sidecar.policy().unwrap().source.digest, json: None };
    let (revision, scopes, redeemed, debits, corrections, news) = Default::default();
    let report =
        Report { proxy, sequence: now.0, now, policy, extent, revision, scopes, redeemed, debits, corrections, news };
    let Reply::Synced(synced) = sidecar.sync(report, now) else { return false };
    synced.leases.iter().flat_map(|lease| &lease.gauges).any(|gauge| gauge.ceiling > 0)
}

#[test]
fn nothing_is_leased_until_every_proxy_has_reported_under_its_leases() {
    let (now, policy) = (at("2030-01-15T12:00:00Z"), || Policy::parse(&model("rpm: 1000")).unwrap());
    let mut first = Authority::new(now);
    first.adopt(policy(), now);
    assert!([1, 2].into_iter().all(|proxy| is_leased(&mut first, proxy, Extent::Everything, now)));

    let entries = first.all_entries().into_iter().filter_map(|(name, json)| Some((name, json?)));
    let mut second = Authority::restore(entries, now).unwrap();
    second.adopt(policy(), now);
    let reports = [
        (1, Extent::Everything, Span(10)),
        (2, Extent::Everything, Span(20)),
        (2, Extent::Changes, Span(20) + CATCH_UP),
        // Only now does the first hear that it is to stop spending its own part.
        (1, Extent::Changes, Span(110)),
        (1, Extent::Changes, Span(110) + CATCH_UP),
    ];
    let leased = reports.map(|(proxy, extent, after)| is_leased(&mut second, proxy, extent, now + after));
    assert_eq!(leased, [false, false, false, false, true]);
}
