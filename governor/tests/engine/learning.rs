//! What a provider's headers and errors do to a limit, and what replies do to the estimate of output.

use sluice_governor::proxy::{Forecasts, Sketch};
use sluice_governor::{Api, Cause, Decision, Estimate, Failure, LimitReport, Meter, Needs, Span, Usage};

use crate::rig::{Call, Rig, call, model, policy, rigs, target_of, used, waiting};

fn tpm(limit: Option<u64>, remaining: Option<u64>) -> LimitReport {
    LimitReport { meter: Meter::Tokens, window: Span::MINUTE, limit, remaining }
}

/// Serves a call whose reply has this header. Returns its target.
fn hear(rig: &mut Rig, call: Call, header: LimitReport) -> String {
    let mut flight = rig.admit(call);
    let target = target_of(&flight);
    rig.owner(&flight).borrow_mut().answered(&mut flight, vec![header], true, rig.now);
    rig.settle(flight, &used(call.input, 0));
    target
}

#[test]
fn a_header_lowers_or_supplies_a_limit_and_never_raises_one() {
    for (configured, holds) in [("tpm: 100000", 30_000), ("", 30_000), ("tpm: 6000", 6000)] {
        for mut rig in rigs(&model(configured)) {
            hear(&mut rig, call(1000), tpm(Some(30_000), Some(29_000)));
            assert_eq!(rig.limiter(call(holds - 999)), "tpm", "{configured}");
            rig.serve(call(holds - 1000));
        }
    }
}

#[test]
fn a_limit_that_an_error_names_is_learned_for_an_hour() {
    for mut rig in rigs(&model("tpm: 100000")) {
        let flight = rig.admit(call(1));
        let limit = Some(tpm(Some(30_000), None));
        rig.fail(flight, Failure { limit, ..waiting(Cause::MinuteLimit, Span::SECOND) });
        rig.skip(Span::minutes(59));
        assert_eq!(rig.refuse(call(30_001)).decision, Decision::TooLarge);
        rig.skip(Span::minutes(2));
        rig.serve(call(100_000));
    }
}

#[test]
fn a_report_without_a_figure_teaches_nothing() {
    for mut rig in rigs(&model("")) {
        hear(&mut rig, call(1), tpm(None, None));
        hear(&mut rig, call(1), tpm(Some(0), Some(0)));
        rig.serve(call(1_000_000));
    }
}

#[test]
fn an_outside_consumer_is_left_room_until_it_has_gone() {
    for mut rig in rigs(&model("tpm: 100000")) {
        hear(&mut rig, call(1000), tpm(Some(100_000), Some(59_000)));
        assert_eq!(rig.limiter(call(60_000)), "tpm");
        rig.serve(call(45_000));
        rig.skip(Span::minutes(20));
        rig.serve(call(99_000));
    }
}

#[test]
fn what_one_account_says_binds_no_other() {
    for mut rig in rigs(&policy("accounts: {x: {models: {m: {}}}, y: {models: {m: {}}}}", "")) {
        let small = hear(&mut rig, call(1), tpm(Some(1000), Some(999)));
        (0..5).for_each(|_| assert_ne!(rig.serve(call(50_000)), small));
    }
}

#[test]
fn output_is_held_at_its_cap_until_its_95th_percentile_is_known() {
    let (mut rig, mut forecasts) = (Rig::new(&model(""), false), Forecasts::default());
    let (_, request) = rig.request(call(1));
    let target = request.target(0).unwrap();
    let sketch = |output_cap| Sketch {
        api: Api::Chat,
        count_only: false,
        estimates: [Estimate::default()].into_iter().collect(),
        output_cap,
        choices: 1,
        needs: Needs::default(),
        conversation: None,
        has_history: false,
    };
    let held = |forecasts: &Forecasts, cap| {
        forecasts.demand(&sketch(cap), &request.profile, &request.caller, &request.class, 0).output.likely(target)
    };
    assert_eq!([held(&forecasts, Some(8000)), held(&forecasts, None)], [8000, 4096]);
    for output in (0..200).map(|nth| nth * 37 % 100 * 10) {
        forecasts.learn(&sketch(None), &request, target, &Usage { output, ..Usage::default() }, Span::SECOND);
    }
    assert!((920..=1000).contains(&held(&forecasts, Some(8000))));
    assert_eq!(held(&forecasts, Some(300)), 300);
}
