use super::*;

fn tpm(limit: u64, metering: Metering) -> Rules {
    Rules { limits: Limits { tpm: Some(limit), ..Limits::default() }, metering, ..Rules::default() }
}

fn input(input_tokens: u64) -> Call {
    Call { input_tokens, ..Call::default() }
}

fn serve(account: &mut Account, now_ms: u64, call: Call) -> u64 {
    let ticket = account.admit(now_ms, call).unwrap();
    let cached = ticket.cached_tokens;
    account.finish(now_ms, ticket, 0, Outcome::Completed);
    cached
}

fn remaining(account: &mut Account, now_ms: u64) -> u64 {
    account.gauge(now_ms, Limit::Tpm).unwrap().remaining
}

#[test]
fn bucket_waits_match_those_that_openai_and_groq_stated() {
    let mut openai = Account::new(tpm(10_000, Metering::Bucket));
    serve(&mut openai, 0, input(8_782));
    assert_eq!(openai.admit(0, input(8_172)).unwrap_err().retry_after_ms, Some(41_724));

    let limits = Limits { tpd: Some(100_000), ..Limits::default() };
    let mut groq = Account::new(Rules { limits, metering: Metering::Bucket, ..Rules::default() });
    serve(&mut groq, 0, input(97_050));
    let refusal = groq.admit(0, input(3_619)).unwrap_err();
    assert_eq!((refusal.limit, refusal.used, refusal.retry_after_ms), (Limit::Tpd, 97_050, Some(578_016)));
}

#[test]
fn each_metering_forgets_in_its_own_way() {
    for (metering, left, reset_ms) in
        [(Metering::Sliding, 0, 45_000), (Metering::Bucket, 150, 45_000), (Metering::Fixed, 600, 0)]
    {
        let mut account = Account::new(tpm(600, metering));
        serve(&mut account, 50_000, input(600));
        assert_eq!(account.gauge(65_000, Limit::Tpm), Some(Gauge { limit: 600, remaining: left, reset_ms }));
        assert_eq!(account.admit(65_000, input(601)).unwrap_err().retry_after_ms, None);
    }
}

#[test]
fn retry_after_is_the_first_moment_that_fits() {
    let mut rng = fastrand::Rng::with_seed(1);
    for metering in [Metering::Sliding, Metering::Bucket, Metering::Fixed] {
        let limits = Limits { rpm: Some(12), tpm: Some(9_000), output_tpm: Some(1_500), ..Limits::default() };
        let mut account = Account::new(Rules { limits, metering, ..Rules::default() });
        let mut now_ms = 0;
        for _ in 0..2_000 {
            now_ms += rng.u64(..4_000);
            let call = input(rng.u64(1..2_000));
            match account.admit(now_ms, call) {
                Ok(ticket) => account.finish(now_ms, ticket, rng.u64(..400), Outcome::Completed),
                Err(refusal) => {
                    let then = now_ms + refusal.retry_after_ms.unwrap();
                    assert!(account.clone().admit(then - 1, call).is_err());
                    assert!(account.clone().admit(then, call).is_ok());
                }
            }
        }
        let totals = account.totals();
        assert!(totals.refused > 100 && totals.completed.calls > 100, "{totals:?}");
        assert!(totals.peak_use[&Limit::Rpm] <= 12 || metering != Metering::Sliding);
    }
}

#[test]
fn output_is_charged_when_the_rules_say() {
    use OutputCharge::{AsGenerated, CapUpFront, OnCompletion};
    for (output_charge, midway) in [(OnCompletion, 900), (AsGenerated, 880), (CapUpFront, 400)] {
        for metering in [Metering::Sliding, Metering::Bucket, Metering::Fixed] {
            let mut account = Account::new(Rules { output_charge, ..tpm(1_000, metering) });
            let mut ticket = account.admit(5, Call { max_output: 500, ..input(100) }).unwrap();
            account.generate(5, &mut ticket, 20);
            assert_eq!(remaining(&mut account, 5), midway);
            account.finish(6, ticket, 50, Outcome::Aborted);
            assert_eq!(remaining(&mut account, 6), 850);
            assert_eq!(account.totals().aborted.tokens(), 150);
        }
    }
}

#[test]
fn a_slot_is_held_until_the_call_ends() {
    let limits = Limits { concurrency: Some(1), ..Limits::default() };
    let mut account = Account::new(Rules { limits, ..Rules::default() });
    let ticket = account.admit(0, input(1)).unwrap();
    assert_eq!(account.admit(600_000, input(1)).unwrap_err().limit, Limit::Concurrency);
    account.finish(600_000, ticket, 0, Outcome::Completed);
    serve(&mut account, 600_000, input(1));
    assert_eq!(account.totals().peak_concurrency, 1);
}

#[test]
fn use_may_grow_only_by_the_factor() {
    let acceleration = Some(Acceleration { floor: 100, factor: 2.0 });
    let mut account = Account::new(Rules { acceleration, ..Rules::default() });
    serve(&mut account, 0, input(100));
    let refusal = account.admit(1_000, input(200)).unwrap_err();
    assert_eq!((refusal.limit, refusal.retry_after_ms), (Limit::Acceleration, Some(59_000)));
    serve(&mut account, 60_000, input(200));
    assert!(account.admit(180_000, input(101)).is_err(), "an idle window falls back to the floor");
}

#[test]
fn cache_reads_are_exempt_until_they_expire() {
    let cache = Some(PromptCache { ttl_ms: 1_000, exempt: true });
    let mut account = Account::new(Rules { cache, ..tpm(1_000, Metering::Sliding) });
    let turn = |tokens| Call { conversation: Some(7), ..input(tokens) };
    assert_eq!(serve(&mut account, 0, turn(300)), 0);
    assert_eq!(serve(&mut account, 999, turn(350)), 300);
    assert_eq!(remaining(&mut account, 999), 650);
    assert_eq!(serve(&mut account, 1_999, turn(400)), 0);
}
