//! What a busy proxy tells the sidecar.

use sluice_governor::Span;

use crate::rig::{Rig, call, policy, used};

#[test]
fn many_busy_tenants_are_reported_seldom_and_in_full() {
    const TENANTS: usize = 600;
    let names: Vec<&str> = (0..TENANTS).map(|number| &*format!("tenant/t{number}").leak()).collect();
    let tenants: Vec<_> = (0..TENANTS).map(|number| format!("t{number}: {{limits: {{rpm: 1M}}}}")).collect();
    let text = policy("models: {m: {rpm: 1M}}", &format!("tenants: {{{}}}", tenants.join(", ")));
    let mut rig = Rig::new(&text, true);
    let mut reported_in = |seconds: usize| {
        let before = rig.reported;
        for tick in names.repeat(seconds).chunks(TENANTS / 100) {
            for name in tick {
                let flight = rig.admit(call(1).by(name));
                rig.owner(&flight).borrow_mut().settle(flight, &used(1, 0), rig.now);
            }
            rig.wait(Span(10));
        }
        rig.reported - before
    };
    reported_in(3);
    // Each tenant twice, and the model in every report.
    let reported = reported_in(6);
    assert!(reported <= 2 * TENANTS + 100, "{reported}");

    rig.wait(Span(300));
    let scopes = rig.sidecar.as_mut().unwrap().status(rig.now).scopes;
    let counts: Vec<_> = scopes.iter().filter(|it| it.key.starts_with("tenant/")).map(|it| it.limits[0].used).collect();
    assert_eq!(counts, [9; TENANTS]);
}
