//! Which target a request goes to.

use sluice_governor::fleet::{RolloutState, Steer};
use sluice_governor::proxy::Ending;
use sluice_governor::{Cause, Decision, Limiter, Needs, Span};

use crate::rig::{Call, Rig, call, policy, rigs, target_of};

fn two_accounts(x: &str, y: &str, rest: &str) -> String {
    policy(&format!("accounts: {{x: {{models: {{m: {{{x}}}}}}}, y: {{models: {{m: {{{y}}}}}}}}}"), rest)
}

/// `m` has room for one request a minute, and falls back to `n`.
fn with_fallback(n: &str, changes: &str, rest: &str) -> String {
    let profile = format!("profiles: {{m: {{targets: p/m, fallback: [{{target: p/n, changes: [{changes}]}}]}}}}");
    policy(&format!("models: {{m: {{rpm: 1, region: eu}}, n: {{{n}}}}}"), &format!("{profile}\n{rest}"))
}

fn sent_to_x(rig: &mut Rig, call: Call, times: usize) -> usize {
    (0..times).filter(|_| rig.serve(call) == "x/m").count()
}

#[test]
fn load_follows_headroom() {
    for mut rig in rigs(&two_accounts("tpm: 300000", "tpm: 100000", "")) {
        assert!((70..=80).contains(&sent_to_x(&mut rig, call(2000), 100)));
    }
}

#[test]
fn weights_split_a_tier() {
    let targets = "[{target: p/m, account: x, weight: 4}, {target: p/m, account: y, weight: 1}]";
    for mut rig in rigs(&two_accounts("", "", &format!("profiles: {{m: {{targets: {targets}}}}}"))) {
        assert!((145..=175).contains(&sent_to_x(&mut rig, call(1), 200)));
    }
}

#[test]
fn a_higher_tier_takes_at_once_what_the_lower_has_no_room_for() {
    let targets = "[{target: p/m, account: x}, {target: p/m, account: y, tier: 2}]";
    for mut rig in rigs(&two_accounts("rpm: 3", "", &format!("profiles: {{m: {{targets: {targets}}}}}"))) {
        assert_eq!(sent_to_x(&mut rig, call(1), 3), 3);
        let flight = rig.admit(call(1).class("batch"));
        assert_eq!((target_of(&flight).as_str(), flight.waited()), ("y/m", Span::ZERO));
    }
}

#[test]
fn a_target_that_has_just_failed_or_is_slow_is_second_best() {
    for is_slow in [false, true] {
        for mut rig in rigs(&two_accounts("", "", "")) {
            let mut flight = rig.admit(call(1));
            let worse = target_of(&flight);
            if is_slow {
                rig.wait(Span::seconds(10));
                rig.owner(&flight).borrow_mut().answered(&mut flight, Vec::new(), false, rig.now);
                rig.wait(Span::seconds(2));
            } else {
                rig.fail(flight, Cause::Overloaded);
                rig.wait(Span::seconds(2));
                assert_eq!(rig.serve(call(1)), worse, "the probe");
            }
            (0..10).for_each(|_| assert_ne!(rig.serve(call(1)), worse));
        }
    }
}

#[test]
fn failover_tries_no_target_twice_and_charges_the_tenant_once() {
    for mut rig in rigs(&two_accounts("", "", "tenants: {a: {limits: {rpd: 1}}}")) {
        let (mut id, mut targets) = (rig.submit(call(1)), Vec::new());
        while let Ok(flight) = rig.outcome(id) {
            targets.push(target_of(&flight));
            let (worker, target) = (rig.owner(&flight), flight.grant.target);
            let ending = Ending { failure: Some(Cause::TooLarge.into()), retried: true, ..Ending::default() };
            let mut request = worker.borrow_mut().settle(flight, &ending, rig.now);
            request.demand.tried.push(target);
            id += 300;
            worker.borrow_mut().submit(id, request, 0, rig.now);
        }
        targets.sort();
        assert_eq!(targets, ["x/m", "y/m"]);
        rig.serve(call(1));
        assert_eq!(rig.limiter(call(1)), "rpd");
    }
}

#[test]
fn a_fallback_is_used_only_where_waiting_cannot_help() {
    for mut rig in rigs(&with_fallback("", "", "")) {
        rig.serve(call(1));
        let flight = rig.admit(call(1));
        assert_eq!((flight.decision(), flight.waited()), (Decision::Fallback, Span::ZERO));
        assert_eq!(target_of(&rig.admit(call(1).class("batch"))), "default/m");
    }
}

#[test]
fn a_fallback_must_be_accepted_in_the_region_and_able() {
    let accepting = "classes: {interactive: {accepts: [quality]}}";
    let tools = Call { needs: Needs { tools: true, ..Needs::default() }, ..call(1) };
    let cases = [
        (with_fallback("", "quality", accepting), call(1), true),
        (with_fallback("", "quality, cost", accepting), call(1), false),
        (with_fallback("context: 100", "", ""), call(100), true),
        (with_fallback("context: 100", "", ""), call(101), false),
        (with_fallback("capabilities: [tools]", "", ""), tools, true),
        (with_fallback("capabilities: [vision]", "", ""), tools, false),
        (with_fallback("region: eu", "", "tenants: {a: {regions: [eu]}}"), call(1), true),
        (with_fallback("region: us", "", "tenants: {a: {regions: [eu]}}"), call(1), false),
        (with_fallback("", "", "tenants: {a: {regions: [eu]}}"), call(1), false),
    ];
    for (policy, call, is_allowed) in cases {
        for mut rig in rigs(&policy) {
            rig.serve(call);
            let id = rig.submit(call);
            let outcome = rig.outcome(id).map(|it| it.decision()).map_err(|it| it.fallback_allowed);
            assert_eq!(outcome, if is_allowed { Ok(Decision::Fallback) } else { Err(false) }, "{policy}");
        }
    }
}

#[test]
fn a_request_for_stored_state_goes_to_its_account_or_nowhere() {
    for mut rig in rigs(&two_accounts("rpm: 3", "", "")) {
        let tag = rig.policy.accounts[0].tag;
        let pinned = Call { pinned: Some(tag), ..call(1) };
        assert_eq!(sent_to_x(&mut rig, pinned, 3), 3);
        assert_eq!(rig.limiter(pinned), "rpm");
        assert_eq!(rig.refuse(Call { pinned: Some(!tag), ..pinned }).limiter, Limiter::StoredState);
    }
}

#[test]
fn a_conversation_stays_at_home_while_that_has_headroom() {
    for mut rig in rigs(&two_accounts("tpm: 21000", "tpm: 21000", "")) {
        let targets = [(); 10].map(|()| rig.serve(Call { conversation: Some(7), ..call(2000) }));
        assert!(targets[..9].iter().all(|target| *target == targets[0]) && targets[9] != targets[0], "{targets:?}");
    }
}

#[test]
fn a_ramp_grows_by_its_step_and_starts_again_after_a_cooldown() {
    for mut rig in rigs(&policy("accounts: {x: {ramp: {requests: 4, growth: 100%}, models: {m: {}}}}", "")) {
        let burst = |rig: &mut Rig| {
            let ids = [(); 20].map(|()| rig.submit(call(1)));
            ids.into_iter().filter_map(|id| rig.outcome(id).ok()).collect::<Vec<_>>()
        };
        let mut flights = Vec::new();
        for admitted in [4, 8, 16] {
            flights = burst(&mut rig);
            assert_eq!(flights.len(), admitted);
            rig.skip(Span::seconds(62));
        }
        rig.fail(flights.remove(0), Cause::Unreachable);
        rig.wait(Span::seconds(2));
        rig.serve(call(1));
        assert_eq!(burst(&mut rig).len(), 3);
    }
}

#[test]
fn a_rollout_advances_is_steered_and_survives_a_restart() {
    let profile = "profiles: {m: {targets: p/m, rollout: {to: p/n, over: 100s}}}";
    let mut rig = Rig::new(&policy("models: {m: {}, n: {}}", profile), true);
    let percent_after = |rig: &mut Rig, steer: Option<Steer>| {
        assert!(steer.is_none_or(|steer| rig.sidecar.as_mut().unwrap().steer_rollout("m", steer, rig.now)));
        rig.wait(Span::seconds(20));
        let part = rig.workers[1].borrow().moved_part(rig.policy.rollouts().next().unwrap().1);
        (part * 100.0).round()
    };
    assert_eq!(percent_after(&mut rig, None), 20.0);
    assert_eq!(percent_after(&mut rig, Some(Steer::Pause)), 20.0);
    rig.restart();
    assert_eq!(rig.sidecar.as_mut().unwrap().status(rig.now).rollouts[0].state, RolloutState::Paused);
    assert_eq!(percent_after(&mut rig, Some(Steer::Resume)), 40.0);
    assert_eq!(percent_after(&mut rig, Some(Steer::Rollback)), 0.0);
}
