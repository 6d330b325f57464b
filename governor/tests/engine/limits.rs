//! What counts against a limit, and for how long.

use sluice_governor::proxy::Ending;
use sluice_governor::{Decision, Span};

use crate::rig::{Call, Rig, assert_about, at, call, model, policy, rigs, used};

#[test]
fn each_limit_refuses_under_its_own_name() {
    let limits = ["rpm: 2", "rpd: 2", "tpm: 500", "tpd: 500", "input_tpm: 250", "output_tpm: 250", "concurrency: 2"];
    for limit in limits {
        for mut rig in rigs(&model(limit)) {
            let flights = [(); 2].map(|()| rig.admit(call(100).cap(100)));
            let refusal = rig.refuse(call(101).cap(100));
            assert!(limit.starts_with(&refusal.limiter.name()), "{limit}: {refusal:?}");
            assert_eq!(refusal.scope.as_deref(), Some("model/p/default/m"));
            drop(flights);
        }
    }
}

#[test]
fn a_model_without_limits_admits_anything() {
    for mut rig in rigs(&model("")) {
        assert_eq!(rig.admit(call(100_000)).decision(), Decision::Admitted);
    }
}

#[test]
fn tokens_count_whether_settled_or_in_flight() {
    for mut rig in rigs(&model("tpm: 1000")) {
        rig.serve(call(200));
        let _flight = rig.admit(call(100).cap(300));
        assert_eq!(rig.limiter(call(401)), "tpm");
        rig.serve(call(400));
    }
}

#[test]
fn a_large_output_cap_is_held_in_full_and_what_is_unused_comes_back() {
    for mut rig in rigs(&model("tpm: 40000")) {
        let flight = rig.admit(call(1000).cap(32_000));
        assert_eq!(rig.limiter(call(8000)), "tpm");
        rig.settle(flight, &used(1000, 500));
        rig.serve(call(38_500));
        assert_eq!(rig.limiter(call(1)), "tpm");
    }
}

#[test]
fn use_beyond_the_estimate_is_carried() {
    for mut rig in rigs(&model("tpm: 1000")) {
        let flight = rig.admit(call(100));
        rig.settle(flight, &used(300, 600));
        assert_eq!(rig.limiter(call(101)), "tpm");
    }
}

#[test]
fn a_call_that_was_never_sent_costs_nothing() {
    for mut rig in rigs(&model("rpm: 1")) {
        let flight = rig.admit(call(1));
        assert_eq!(rig.limiter(call(1)), "rpm");
        rig.settle(flight, &Ending { unsent: true, ..Ending::default() });
        rig.serve(call(1));
    }
}

#[test]
fn a_long_stream_keeps_its_slot_and_an_aborted_one_pays_for_what_was_seen() {
    for mut rig in rigs(&model("concurrency: 1, tpd: 1000")) {
        let flight = rig.admit(call(100).cap(800));
        rig.wait(Span::minutes(3));
        assert_eq!(rig.limiter(call(0)), "concurrency");
        rig.settle(flight, &used(100, 400));
        assert_eq!(rig.limiter(call(501)), "tpd");
        rig.serve(call(500));
    }
}

#[test]
fn a_dead_workers_slot_is_freed_and_its_tokens_stay_spent() {
    for mut rig in rigs(&model("concurrency: 1, tpd: 1000")) {
        let flight = rig.admit(call(100).cap(400));
        rig.workers[flight.request.holder as usize] = rig.new_worker();
        rig.wait(Span::seconds(20));
        assert_eq!(rig.limiter(call(501)), "tpd");
        drop(rig.admit(call(500)));
    }
}

#[test]
fn models_and_accounts_count_apart() {
    let accounts = "accounts: {x: {models: {m: {concurrency: 1}, n: {rpm: 1}}}, y: {models: {m: {concurrency: 1}}}}";
    for mut rig in rigs(&policy(accounts, "")) {
        let _flights = [call(1), call(1), call(1).to("n")].map(|call| rig.admit(call));
        assert_eq!(rig.limiter(call(1)), "concurrency");
    }
}

#[test]
fn an_accounts_limit_covers_all_its_models() {
    for limit in ["rpm: 2", "rpd: 2", "concurrency: 2"] {
        for mut rig in rigs(&policy(&format!("limits: {{{limit}}}, models: {{m: {{}}, n: {{}}, o: {{}}}}"), "")) {
            let _flights = ["m", "n"].map(|name| rig.admit(call(1).to(name)));
            assert_eq!(rig.refuse(call(1).to("o")).scope.as_deref(), Some("account/p/default"));
        }
    }
}

#[test]
fn a_multiplier_weighs_a_models_tokens_on_its_account() {
    for mut rig in rigs(&policy("limits: {tpd: 6500}, models: {m: {multiplier: 4.5}, n: {}, o: {multiplier: 2}}", "")) {
        rig.serve(call(1000));
        rig.serve(call(1000).to("n"));
        assert_eq!(rig.limiter(call(501).to("o")), "tpd");
        rig.serve(call(500).to("o"));
    }
}

#[test]
fn a_refused_request_takes_from_no_level() {
    let tenants = "tenants: {a: {limits: {rpd: 2}, teams: {t: {limits: {rpd: 5}}}}}";
    for mut rig in rigs(&policy("models: {m: {rpd: 1}, n: {}}", tenants)) {
        let call = call(1).by("team/a/t");
        rig.serve(call);
        (0..5).for_each(|_| assert_eq!(rig.refuse(call).scope.as_deref(), Some("model/p/default/m")));
        rig.serve(call.to("n"));
        assert_eq!(rig.refuse(call.to("n")).scope.as_deref(), Some("tenant/a"));
    }
}

#[test]
fn only_what_is_certain_makes_a_request_too_large() {
    for mut rig in rigs(&model("tpm: 1000")) {
        let refusal = rig.refuse(call(1001));
        assert_eq!((refusal.decision, refusal.retry_after), (Decision::TooLarge, None));
        drop(rig.admit(call(900).cap(50_000)));
    }
}

#[test]
fn a_day_ends_where_its_calendar_says() {
    let days = [
        ("utc", "2030-02-01T23:00:00Z", "2030-02-02T00:00:00Z"),
        ("Asia/Kolkata", "2030-02-01T23:00:00Z", "2030-02-02T18:30:00Z"),
        // Days of 23 and of 25 hours.
        ("America/Los_Angeles", "2030-03-10T08:00:01Z", "2030-03-11T07:00:00Z"),
        ("America/Los_Angeles", "2030-11-03T07:00:01Z", "2030-11-04T08:00:00Z"),
        // A rolling day has 60 slots.
        ("rolling", "2030-02-01T23:00:00Z", "2030-02-02T23:12:00Z"),
    ];
    for (day, start, end) in days {
        for mut rig in rigs(&model(&format!("rpd: 1, day: {day}"))) {
            rig.skip_to(at(start));
            rig.serve(call(1));
            assert_about(rig.refuse(call(1)).retry_after, at(end) - at(start));
            rig.skip_to(at(end) - Span::SECOND);
            assert_eq!(rig.limiter(call(1)), "rpd");
            rig.skip_to(at(end) + Span(200));
            rig.serve(call(1));
            assert_eq!(rig.limiter(call(1)), "rpd");
        }
    }
}

#[test]
fn a_refusals_retry_time_is_when_the_request_fits() {
    for (tokens, fits_after) in [(300, 60), (500, 75), (900, 90)] {
        for mut rig in rigs(&model("tpm: 1000")) {
            let start = rig.now;
            for second in [0, 15, 30] {
                rig.skip_to(start + Span::seconds(second));
                rig.serve(call(300));
            }
            let promised = rig.refuse(call(tokens)).retry_after.unwrap() + (rig.now - start);
            assert_about(Some(promised), Span::seconds(fits_after));
            rig.skip_to(start + promised - Span::SECOND);
            assert_eq!(rig.limiter(call(tokens)), "tpm");
            rig.skip_to(start + promised);
            assert_eq!(rig.admit(call(tokens)).waited(), Span::ZERO);
        }
    }
}

#[test]
fn dollars_are_counted_from_prices() {
    let provider = "models: {m: {}}, prices: {m: {input: 2, output: 10}}";
    for (limit, end) in [("usd_per_day", "2030-01-16T00:00:00Z"), ("usd_per_month", "2030-02-01T00:00:00Z")] {
        for mut rig in rigs(&policy(provider, &format!("tenants: {{a: {{limits: {{{limit}: 1}}}}}}"))) {
            let flight = rig.admit(call(100_000).cap(70_000));
            rig.settle(flight, &used(100_000, 60_000));
            let refusal = rig.refuse(call(100_001));
            assert_eq!(refusal.limiter.name(), limit);
            assert_about(refusal.retry_after, at(end) - rig.now);
            rig.serve(call(100_000));
        }
    }
}

const END_USERS: &str = "tenants: {a: {teams: {t: {end_users: {limits: {rpd: 1}}}}}}";

#[test]
fn each_end_user_has_limits_of_their_own() {
    for mut rig in rigs(&policy("models: {m: {}}", END_USERS)) {
        let from = |user| Call { user, ..call(1).by("team/a/t") };
        (1..5).for_each(|user| drop(rig.serve(from(user))));
        assert_eq!(rig.refuse(from(2)).scope.as_deref(), Some("user/a/t#2"));
    }
}

#[test]
fn end_users_take_bounded_memory() {
    let mut rig = Rig::new(&policy("models: {m: {}}", END_USERS), false);
    // Users whose records all fall into one shard of the table.
    let shard = |user: &u64| sluice_governor::pattern::stable_hash(&format!("user/a/t#{user:x}")) % 8192;
    let mut sizes = (0..).filter(|user| shard(user) == 0).map(|user| {
        rig.serve(Call { user, ..call(1).by("team/a/t") });
        rig.memory.values.0.borrow().values().map(|(bytes, _)| bytes.len()).sum::<usize>()
    });
    let (early, late) = (sizes.nth(20).unwrap(), sizes.nth(40).unwrap());
    assert!(late < early + 50, "{early} bytes grew to {late}");
}

#[test]
fn shadow_mode_serves_at_once_and_says_what_it_would_have_done() {
    for mut rig in rigs(&policy("models: {m: {rpm: 1, tpm: 100}}", "mode: shadow")) {
        assert!(rig.admit(call(1)).grant.shadow.is_none());
        for (call, decision) in [(call(1), Decision::RejectedLocally), (call(101), Decision::TooLarge)] {
            let flight = rig.admit(call);
            assert_eq!((flight.waited(), flight.grant.shadow.unwrap().decision), (Span::ZERO, decision));
        }
        let flight = rig.admit(call(1).class("batch"));
        assert_eq!((flight.waited(), flight.decision()), (Span::ZERO, Decision::Queued));
    }
}

#[test]
fn daily_counts_survive_a_restart() {
    let mut rig = Rig::new(&policy("models: {m: {rpd: 1}, n: {tpd: 1000}}", ""), true);
    rig.serve(call(1));
    rig.serve(call(950).to("n"));
    rig.restart();
    assert_eq!([rig.limiter(call(1)), rig.limiter(call(51).to("n"))], ["rpd", "tpd"]);
    rig.serve(call(50).to("n"));
}

#[test]
fn a_grant_that_was_on_its_way_when_the_sidecar_died_holds_no_slot() {
    let mut rig = Rig::new(&model("concurrency: 1"), true);
    let flight = rig.admit(call(1));
    let entries = rig.sidecar.take().unwrap().all_entries().into_iter().filter_map(|(name, json)| Some((name, json?)));
    rig.restore_sidecar(sluice_governor::fleet::Authority::restore(entries, rig.now).unwrap());
    rig.wait(Span::SECOND);
    assert_eq!(rig.limiter(call(1)), "concurrency");
    rig.settle(flight, &used(1, 0));
    rig.wait(Span::SECOND);
    rig.serve(call(1));
}
