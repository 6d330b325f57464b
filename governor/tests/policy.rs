//! Policies as people write them: each gives the clean file's result, or a message that names the cause.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sluice_governor::{Meter, Policy};

const CLEAN: &str = "\
providers:
  openai:
    keys: [OPENAI_API_KEY]
    models:
      gpt-4o: {tpm: 2000000}
      gpt-4o-mini: {tpm: 2000000}
tenants:
  search:
    share: 30%
    api_keys:
      web: {sha256: 0000000000000000000000000000000000000000000000000000000000000001}
";

fn meaning(text: &str) -> String {
    Policy::parse(text).unwrap_or_else(|error| panic!("{error}\nin:\n{text}")).source.json.to_string()
}

fn mistake(text: &str) -> String {
    Policy::parse(text).expect_err(text).to_string()
}

#[test]
fn every_spelling_means_the_same() {
    let mut variants = vec![
        format!("\u{feff}{CLEAN}"),
        format!("---\n# Déjà vu\n{CLEAN}...\n"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace("[OPENAI_API_KEY]", "OPENAI_API_KEY"),
        CLEAN.replace("gpt-4o: {", "gpt-4o: &usual {").replace("mini: {tpm: 2000000}", "mini: *usual"),
        CLEAN.replace("gpt-4o: {", "gpt-4o: &usual {").replace("mini: {tpm: 2000000}", "mini: {<<: *usual}"),
        format!("{CLEAN}profiles:\nclasses:\norganization:\n"),
        CLEAN.split_once("tenants:").map(|(providers, tenants)| format!("tenants:{tenants}{providers}")).unwrap(),
        meaning(CLEAN),
    ];
    for number in ["2e6", "2e+06", "2_000_000", "2M", "2000k", "\"2000000\"", "2000000.0", "'2 M'"] {
        variants.push(CLEAN.replace("2000000", number));
    }
    variants.extend(["0.3", "\"30%\"", "30 %", ".3"].map(|share| CLEAN.replace("30%", share)));
    for variant in variants {
        assert_eq!(meaning(&variant), meaning(CLEAN), "{variant}");
    }
}

#[test]
fn a_name_that_looks_like_a_number_or_a_boolean_stays_a_name() {
    let text = CLEAN.replace("gpt-4o: {", "gpt-4o: {base_model: 4.10, region: no, ");
    let policy = Policy::parse(&format!("# é\n{text}")).unwrap();
    let model = &policy.profiles.get("gpt-4o").unwrap().targets[0].model;
    assert_eq!((model.base_model.as_deref(), model.region.as_deref()), (Some("4.10"), Some("no")));
}

#[test]
fn a_mistake_names_its_line_its_field_and_the_fix() {
    let cases = [
        ("{tpm: 2000000}", "{tmp: 2000000}", "line 5: providers.openai.models.gpt-4o.tmp: unknown field `tmp`"),
        ("share:", "shares:", "line 9: tenants.search.shares: unknown field `shares`; did you mean `share`?"),
        ("30%", "30", "line 9: tenants.search.share: `30` is not between 0% and 100%: write it like 30% or 0.3"),
        ("2000000", "-5", "line 5: providers.openai.models.gpt-4o.tpm: `-5` is not a whole number"),
        ("2000000", "0", "line 5: providers.openai.models.gpt-4o.tpm: 0 would allow nothing"),
        ("2000000", "2m", "`2m` is not a whole number: write it like 2000000, 2_000_000 or 2M"),
        ("2000000", "2,000,000", "line 5: "),
        (
            "{tpm: 2000000}",
            "{day: Mars/Olympus}",
            "line 5: providers.openai.accounts.default.models.gpt-4o: unknown `day`",
        ),
        ("{tpm: 2000000}", "{max_stream_duration: 5}", "`5` is not a duration of up to a year: write it with a unit"),
        ("{tpm: 2000000}", "[tpm]", "line 5: providers.openai.models.gpt-4o: expected a mapping"),
        ("share: ", "share:\u{a0}", "line 9: replace the no-break space"),
        ("gpt-4o-mini", "gpt-4o", "line 6: duplicate mapping key"),
        (
            "  openai:",
            "  openai:\n    kind: opnai",
            "line 3: providers.openai.kind: unknown value `opnai`; did you mean `openai`?",
        ),
        ("  openai:", "  mine:", "line 2: providers.mine: add `kind`"),
        (
            "    share: 30%",
            "    class: bach",
            "line 9: tenants.search.class: unknown class `bach`; did you mean `batch`?",
        ),
        (
            "    share: 30%",
            "    match: {principal: x}",
            "line 9: tenants.search.match: this can never match: add `principal`",
        ),
        ("    share: 30%", "\tshare: 30%", "line 9: "),
        (
            "tenants:",
            "profiles: {a: {targets: [openai/gpt-4o, openai/gpt4o]}}\ntenants:",
            "line 7: profiles.a.targets.1: unknown model `gpt4o`; did you mean `gpt-4o`?",
        ),
        ("tenants:", "tenants:\n  other: {share: 71%}", "line 7: tenants: the shares add up to 101.0%"),
        (
            "    share: 30%",
            "    limits: {usd_per_day: 5}",
            "line 8: tenants.search: its USD limit covers `openai/gpt-4o`, which has no price",
        ),
    ];
    for (good, bad, expected) in cases {
        let message = mistake(&CLEAN.replacen(good, bad, 1));
        assert!(message.contains(expected), "{bad}: {message}");
    }
}

#[test]
fn nobody_spends_a_key_by_accident() {
    let providers = "providers: {openai: {keys: [OPENAI_API_KEY]}}";
    assert!(mistake(providers).contains("add `tenants`, or `identity: none`"));
    assert!(Policy::parse(&format!("identity: none\n{providers}")).is_ok());
    assert!(mistake("").contains("no provider is listed"));
}

#[test]
fn a_secret_in_the_wrong_place_is_not_quoted() {
    let secret = "sk-proj-abcdef0123456789";
    let digest = "0000000000000000000000000000000000000000000000000000000000000001";
    let in_url = format!("url: https://me:{secret}@example.com\n    models:");
    for (good, bad) in [("OPENAI_API_KEY", secret), (digest, secret), ("{tpm: 2000000}", secret), ("models:", &in_url)]
    {
        let message = mistake(&CLEAN.replacen(good, bad, 1));
        assert!(message.starts_with("line ") && !message.contains(secret), "{message}");
    }
}

#[test]
fn a_usd_limit_needs_prices_only_for_what_its_level_may_use() {
    let text = CLEAN.replace("    share: 30%", "    limits: {usd_per_day: 5}\n    profiles: [gpt-4o]");
    assert!(Policy::parse(&text.replace("    models:", "    prices: {gpt-4o: {input: 2.5}}\n    models:")).is_ok());
}

#[test]
fn azure_derives_its_request_limits_from_tpm() {
    let text = "identity: none\nproviders: {azure: {url: https://x.example, keys: K, models: {m: {tpm: 100k}}}}";
    let scope = Policy::parse(text).unwrap().scope("model/azure/default/m").unwrap();
    let requests = scope.limits.iter().filter(|limit| limit.id.meter == Meter::Requests);
    let requests: Vec<_> = requests.map(|limit| (limit.id.name(), limit.amount.unwrap())).collect();
    assert_eq!(requests, [("rpm".into(), 600), ("requests_per_10s".into(), 100)]);
}

#[test]
fn an_account_that_lists_no_models_gets_the_names_of_its_kind() {
    let text = "identity: none\nproviders: {openai: {keys: A}, anthropic: {keys: B}}";
    let policy = Policy::parse(text).unwrap();
    let labels =
        |name| policy.profiles.get(name).unwrap().targets.iter().map(|it| it.label.to_string()).collect::<Vec<_>>();
    assert_eq!(labels("claude-sonnet-4-5"), ["anthropic/claude-sonnet-4-5"]);
    assert_eq!(labels("gpt-5"), ["openai/gpt-5"]);
    assert_eq!(labels("new"), ["anthropic/new", "openai/new"]);
}

#[test]
fn deep_and_exploding_documents_are_refused() {
    assert!(Policy::parse(&"[".repeat(100_000)).is_err());
    let mut bomb = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x]\n");
    for level in 1..12 {
        bomb += &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "));
    }
    assert!(!mistake(&bomb).contains("unknown field"));
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_edit_panics_and_what_is_accepted_survives_as_json(
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..12usize, "[ -~\n\té]{0,6}|1e400|\\*|9{20}"), 1..4),
    ) {
        let mut text: Vec<char> = include_str!("../../sluice.example.yaml").chars().collect();
        for (place, removed, added) in edits {
            let start = place.index(text.len());
            text.splice(start..(start + removed).min(text.len()), added.chars());
        }
        if let Ok(policy) = Policy::parse(&text.iter().collect::<String>()) {
            prop_assert_eq!(meaning(&policy.source.json), &*policy.source.json);
        }
    }
}
