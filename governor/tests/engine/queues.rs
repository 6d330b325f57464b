//! Who waits, in what order, and who is turned away. Consecutive requests go to different workers.

use std::assert_matches;

use sluice_governor::{Decision, Limiter, Overrides, Span, Standing};

use crate::rig::{Call, Rig, assert_about, call, model, policy, rigs, used};

const ONE_A_SECOND: &str = "models: {m: {windows: [{requests: 1, per: 1s}]}}";

/// Submits calls behind one that fills the limit. Returns their places in `calls`, in the order of their admission.
fn order_of(rig: &mut Rig, calls: &[Call]) -> Vec<usize> {
    rig.serve(call(1));
    rig.order.clear();
    let submit = |call: &Call| {
        rig.wait(Span(20));
        rig.submit(*call)
    };
    let ids: Vec<_> = calls.iter().map(submit).collect();
    ids.iter().for_each(|id| drop(rig.outcome(*id).unwrap()));
    rig.order.iter().map(|id| (id - ids[0]) as usize).collect()
}

#[test]
fn priority_goes_first_and_then_arrival() {
    for mut rig in rigs(&policy(ONE_A_SECOND, "")) {
        let calls = ["background", "batch", "agent", "batch", "agent", "batch", "agent"].map(|it| call(1).class(it));
        assert_eq!(order_of(&mut rig, &calls), [2, 4, 6, 1, 3, 5, 0]);
    }
}

#[test]
fn a_light_tenant_takes_turns_with_a_heavy_one() {
    for mut rig in rigs(&policy(ONE_A_SECOND, "")) {
        let (heavy, light) = (call(1).class("batch"), call(1).class("batch").by("tenant/b"));
        let order = order_of(&mut rig, &[[heavy; 8].as_slice(), &[light; 2]].concat());
        assert_eq!(order, [0, 8, 1, 9, 2, 3, 4, 5, 6, 7]);
    }
}

#[test]
fn each_tenant_keeps_its_order_across_workers_when_much_room_comes_at_once() {
    let mut rig = Rig::new(&model("windows: [{requests: 12, per: 10s}]"), false);
    (0..11).for_each(|_| _ = rig.submit(call(1)));
    let calls = [[call(1).class("batch"); 7].as_slice(), &[call(1).class("batch").by("tenant/b"); 5]].concat();
    let (a, b): (Vec<_>, Vec<_>) = order_of(&mut rig, &calls).into_iter().partition(|place| *place < 7);
    assert!(a.is_sorted() && b.is_sorted(), "{a:?} {b:?}");
}

#[test]
fn a_backlog_is_shared_out_by_what_it_used_and_not_by_the_guess() {
    for tenants in ["tenants: {a: {}, b: {}, c: {}}", "tenants: {a: {share: 45%}, b: {share: 45%}, c: {}}"] {
        for mut rig in rigs(&policy("models: {m: {windows: [{tokens: 1000, per: 1s}]}}", tenants)) {
            rig.serve(call(1000).by("tenant/c"));
            for tenant in ["tenant/a", "tenant/b"].repeat(100) {
                rig.submit(call(10).cap(200).class("batch").by(tenant));
            }
            // Both were guessed to write 200 tokens a call.
            let mut tokens = [0_u64; 2];
            while rig.order.len() < 100 {
                for flight in std::mem::take(&mut rig.decided).into_values().flatten() {
                    let (place, output) = if &*flight.request.caller.key == "tenant/a" { (0, 190) } else { (1, 40) };
                    tokens[place] += 10 + output;
                    rig.owner(&flight).borrow_mut().settle(flight, &used(10, output), rig.now);
                }
                rig.wait(Span(10));
            }
            assert!(tokens[0].abs_diff(tokens[1]) < tokens[0] / 4, "{tokens:?}");
        }
    }
}

#[test]
fn a_large_request_is_not_starved_by_small_ones() {
    for mut rig in rigs(&model("windows: [{tokens: 1000, per: 5s}]")) {
        let trickle = |rig: &mut Rig| {
            for _ in 0..60 {
                rig.submit(call(20).class("agent"));
                rig.wait(Span(100));
            }
        };
        trickle(&mut rig);
        let large = rig.submit(call(900).class("agent"));
        (0..2).for_each(|_| trickle(&mut rig));
        assert!(rig.outcome(large).unwrap().waited() < Span::seconds(7));
    }
}

#[test]
fn a_request_that_cannot_meet_its_deadline_is_refused_at_once() {
    for mut rig in rigs(&model("windows: [{requests: 1, per: 25s}]")) {
        rig.serve(call(1));
        let start = rig.now;
        assert_eq!(rig.refuse(call(1)).decision, Decision::RejectedLocally);
        // Each worker judges by its own queue. Of two that wait there, a third would be served after 75 s.
        let ids = [(); 9].map(|()| rig.submit(call(1).class("agent")));
        let refusal = rig.outcome(ids[8]).unwrap_err();
        assert_eq!((refusal.decision, rig.now), (Decision::RejectedLocally, start));
        assert_about(refusal.retry_after, Span::seconds(76));
        assert_eq!(ids[..8].iter().filter(|id| rig.outcome(**id).is_ok()).count(), 2);
    }
}

#[test]
fn a_wait_for_a_slot_is_judged_by_how_long_calls_take() {
    for (seconds, decision) in [(600, Decision::RejectedLocally), (10, Decision::QueueTimeout)] {
        for mut rig in rigs(&model("concurrency: 1")) {
            let call = Call { duration: Some(Span::seconds(seconds)), ..call(1).class("agent") };
            let _stream = rig.admit(call);
            assert_eq!(rig.refuse(call).decision, decision);
        }
    }
}

#[test]
fn a_batch_request_waits_as_long_as_its_class_allows() {
    for mut rig in rigs(&model("windows: [{requests: 1, per: 19m}]")) {
        rig.serve(call(1));
        assert!(rig.admit(call(1).class("batch")).waited() >= Span::minutes(19));
    }
}

#[test]
fn a_queue_is_bounded_across_workers_and_a_caller_who_leaves_frees_its_place() {
    for bound in ["max_requests: 2", "max_bytes: 2500"] {
        for mut rig in rigs(&policy("models: {m: {rpm: 1}}", &format!("classes: {{batch: {{queue: {{{bound}}}}}}}"))) {
            let call = Call { bytes: 1000, ..call(1).class("batch") };
            rig.serve(call);
            let [first, second] = [(); 2].map(|()| rig.submit(call));
            rig.wait(Span(20));
            assert_eq!(rig.refuse(call).limiter, Limiter::QueueFull);
            assert!(rig.worker_of(first).borrow_mut().leave(first, rig.now).is_some());
            rig.wait(Span(20));
            let third = rig.submit(call);
            assert!(rig.outcome(second).unwrap().waited() < Span::seconds(62));
            assert!(rig.outcome(third).is_ok() && rig.decided.is_empty());
        }
    }
}

#[test]
fn one_tenant_cannot_shut_another_out_of_a_full_queue() {
    for mut rig in rigs(&policy(ONE_A_SECOND, "classes: {batch: {queue: {max_requests: 9}}}")) {
        rig.serve(call(1));
        for _ in 0..12 {
            rig.submit(call(1).class("batch"));
            rig.wait(Span(20));
        }
        assert_eq!(rig.admit(call(1).class("batch").by("tenant/b")).decision(), Decision::Queued);
    }
}

#[test]
fn a_tenant_at_its_own_limit_holds_nobody_else_up() {
    for mut rig in rigs(&policy("models: {m: {rpm: 100}}", "tenants: {a: {limits: {rpm: 1}}, b: {}}")) {
        (0..6).for_each(|_| _ = rig.submit(call(1).class("agent")));
        rig.wait(Span(100));
        (0..3).for_each(|_| assert_eq!(rig.admit(call(1).class("batch").by("tenant/b")).waited(), Span::ZERO));
    }
}

#[test]
fn guaranteed_borrowed_and_reclaimed_quota_are_told_apart() {
    for mut rig in rigs(&policy("models: {m: {tpm: 10000}}", "tenants: {a: {share: 50%}, b: {}}")) {
        assert_eq!(rig.admit(call(100)).grant.standing, Standing::Guaranteed);
        assert_eq!(rig.admit(call(4000).by("tenant/b")).decision(), Decision::Borrowed);
        assert_matches!(rig.refuse(call(4000).by("tenant/b")).limiter, Limiter::Reserved(_));
        assert_eq!(rig.admit(call(4000)).grant.standing, Standing::Reclaimed);
    }
}

#[test]
fn pausing_a_tenant_turns_its_waiting_requests_away() {
    let mut rig = Rig::new(&model("rpm: 1"), true);
    rig.serve(call(1));
    let [paused, other] = ["tenant/a", "tenant/b"].map(|tenant| rig.submit(call(1).class("batch").by(tenant)));
    let overrides = Overrides { paused: ["tenant/a".into()].into(), ..Overrides::default() };
    rig.sidecar.as_mut().unwrap().set_overrides(1, overrides).unwrap();
    assert_eq!(rig.outcome(paused).unwrap_err().decision, Decision::Paused);
    assert!(rig.outcome(other).is_ok());
    assert_eq!(rig.refuse(call(1)).decision, Decision::Paused);
}
