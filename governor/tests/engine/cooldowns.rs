//! How long a failure closes a target, and how the target comes back.

use sluice_governor::{Cause, Failure, Limiter, Span};

use crate::rig::{Rig, assert_about, at, call, model, policy, rigs, waiting};

/// Fails one call, and returns how long `m` is closed for that cause.
#[track_caller]
fn cooldown(rig: &mut Rig, failure: impl Into<Failure>) -> Option<Span> {
    let (flight, failure) = (rig.admit(call(1)), failure.into());
    let cause = failure.cause;
    rig.fail(flight, failure);
    let refusal = rig.refuse(call(1));
    assert_eq!(refusal.limiter, Limiter::Cooldown(cause));
    refusal.retry_after
}

/// Fails a call after each cooldown.
#[track_caller]
fn assert_steps(rig: &mut Rig, cause: Cause, seconds: &[u64]) {
    for expected in seconds {
        let found = cooldown(rig, cause).unwrap();
        assert!((0..=200).contains(&(expected * 1000 - found.0)), "{found} is not {expected}s");
        rig.skip(found + Span(50));
    }
}

#[test]
fn a_stated_wait_is_kept_up_to_a_day() {
    for (stated, kept) in [(2, 2), (30, 30), (300, 300), (5 * 86_400, 86_400)] {
        for mut rig in rigs(&model("")) {
            let found = cooldown(&mut rig, waiting(Cause::MinuteLimit, Span::seconds(stated))).unwrap();
            assert!((kept * 1000 - 200..=kept * 1000 + 1000).contains(&found.0), "{found} for {stated}s");
        }
    }
}

#[test]
fn a_minute_limit_with_no_stated_wait_cools_for_90_seconds_each_time() {
    rigs(&model("rpd: 1000")).for_each(|mut rig| assert_steps(&mut rig, Cause::MinuteLimit, &[90; 5]));
}

#[test]
fn a_daily_limit_cools_until_the_providers_day_ends_or_its_stated_refill() {
    for mut rig in rigs(&model("")) {
        assert_about(cooldown(&mut rig, Cause::DailyLimit), Span::minutes(12 * 60));
        rig.skip_to(at("2030-01-16T23:59:50Z"));
        assert_about(cooldown(&mut rig, Cause::DailyLimit), Span::MINUTE);
        rig.skip(Span::minutes(2));
        assert_about(cooldown(&mut rig, waiting(Cause::DailyLimit, Span::HOUR)), Span::HOUR);
    }
}

#[test]
fn a_daily_limit_with_no_known_end_climbs_a_ladder_until_a_success() {
    for mut rig in rigs(&model("day: rolling")) {
        assert_steps(&mut rig, Cause::DailyLimit, &[120, 600, 3600, 86_400, 86_400]);
        rig.serve(call(1));
        assert_steps(&mut rig, Cause::DailyLimit, &[120]);
    }
}

#[test]
fn overload_and_lost_connections_back_off_briefly() {
    for cause in [Cause::Overloaded, Cause::Unreachable] {
        rigs(&model("")).for_each(|mut rig| assert_steps(&mut rig, cause, &[1, 2, 4, 8, 16, 30, 30]));
    }
}

#[test]
fn one_burst_of_failures_is_one_step() {
    for mut rig in rigs(&model("day: rolling")) {
        for flight in [(); 3].map(|()| rig.admit(call(1))) {
            rig.fail(flight, Cause::DailyLimit);
        }
        assert_about(rig.refuse(call(1)).retry_after, Span::minutes(2));
        rig.skip(Span::minutes(2));
        assert_steps(&mut rig, Cause::DailyLimit, &[600]);
    }
}

#[test]
fn neither_a_shorter_cooldown_nor_an_earlier_calls_success_ends_a_longer_one() {
    for mut rig in rigs(&model("")) {
        let [long, short, overloaded, mut served] = [(); 4].map(|()| rig.admit(call(1)));
        rig.fail(long, waiting(Cause::MinuteLimit, Span::minutes(5)));
        rig.fail(short, waiting(Cause::MinuteLimit, Span::SECOND));
        rig.fail(overloaded, Cause::Overloaded);
        rig.owner(&served).borrow_mut().answered(&mut served, Vec::new(), false, rig.now);
        rig.wait(Span::SECOND);
        assert_about(rig.refuse(call(1)).retry_after, Span::seconds(299));
    }
}

#[test]
fn a_callers_own_fault_cools_nothing() {
    for cause in [Cause::BadRequest, Cause::TooLarge] {
        for mut rig in rigs(&model("")) {
            let flight = rig.admit(call(1));
            rig.fail(flight, cause);
            let next = rig.admit(call(1));
            assert_eq!((next.waited(), next.grant.probe), (Span::ZERO, false));
        }
    }
}

#[test]
fn one_request_probes_before_traffic_returns() {
    for mut rig in rigs(&model("")) {
        cooldown(&mut rig, waiting(Cause::MinuteLimit, Span::seconds(5)));
        let ids = [(); 4].map(|()| rig.submit(call(1).class("agent")));
        let mut probe = rig.outcome(ids[0]).unwrap();
        rig.wait(Span::SECOND);
        assert!(probe.grant.probe && rig.decided.is_empty());
        rig.owner(&probe).borrow_mut().answered(&mut probe, Vec::new(), false, rig.now);
        rig.wait(Span(300));
        assert_eq!(rig.decided.values().flatten().filter(|flight| !flight.grant.probe).count(), 3);
    }
}

#[test]
fn a_rate_limit_cools_one_model_and_an_empty_purse_the_whole_account() {
    for mut rig in rigs(&policy("models: {m: {}, n: {}, o: {}}", "")) {
        cooldown(&mut rig, Cause::MinuteLimit);
        let flight = rig.admit(call(1).to("n"));
        rig.fail(flight, Cause::NoCredit);
        let refusal = rig.refuse(call(1).to("o"));
        assert_eq!(refusal.scope.as_deref(), Some("account/p/default"));
        assert_about(refusal.retry_after, Span::minutes(2));
    }
}

#[test]
fn a_bad_key_is_benched_while_its_accounts_other_keys_go_on() {
    for mut rig in rigs(&policy("keys: [FIRST, SECOND], models: {m: {}}", "")) {
        let flight = rig.admit(call(1));
        let bad = flight.key();
        rig.fail(flight, Cause::BadKey);
        assert!((0..10).all(|_| rig.admit(call(1)).key() != bad));
        assert_about(cooldown(&mut rig, Cause::BadKey), Span::minutes(5));
    }
}

#[test]
fn a_cooldown_survives_a_restart_until_an_operator_lifts_it() {
    let mut rig = Rig::new(&model(""), true);
    cooldown(&mut rig, waiting(Cause::MinuteLimit, Span::MINUTE));
    rig.restart();
    assert_eq!(rig.limiter(call(1)), "cooldown");
    assert!(rig.sidecar.as_mut().unwrap().lift_cooldown("account/p/default", rig.now));
    rig.wait(Span(200));
    assert!(!rig.admit(call(1)).grant.probe);
}
