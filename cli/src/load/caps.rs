//! FreeLLMAPI's variables, which override the limits of each account of a provider.
//!
//! | Variable | Limit | 0 | Not a whole number |
//! |---|---|---|---|
//! | `PROVIDER_MINUTE_REQUEST_CAP_<PLATFORM>` | `rpm` | no limit | ignored |
//! | `PROVIDER_DAILY_REQUEST_CAP_<PLATFORM>` | `rpd`, from 00:00 UTC | no limit | ignored |
//! | `PROVIDER_DAILY_TOKEN_CAP_<PLATFORM>` | `tpd`, from 00:00 UTC | no limit | ignored |
//! | `MAX_CONCURRENT_REQUESTS_PER_KEY[_<PLATFORM>]` | `concurrency` | no limit | no limit |
//!
//! `<PLATFORM>` is the provider's name in capitals, else its kind.

use sluice_governor::Spec;
use sluice_governor::spec::{Amount, LimitsSpec};

#[derive(Clone, Copy, PartialEq)]
enum Cap {
    MinuteRequests,
    DailyRequests,
    DailyTokens,
    Concurrency,
}

const CAPS: [(Cap, &str); 4] = [
    (Cap::MinuteRequests, "PROVIDER_MINUTE_REQUEST_CAP"),
    (Cap::DailyRequests, "PROVIDER_DAILY_REQUEST_CAP"),
    (Cap::DailyTokens, "PROVIDER_DAILY_TOKEN_CAP"),
    (Cap::Concurrency, "MAX_CONCURRENT_REQUESTS_PER_KEY"),
];

impl Cap {
    fn set(self, limits: &mut LimitsSpec, amount: Option<Amount>) {
        match self {
            Cap::MinuteRequests => limits.rpm = amount,
            Cap::DailyRequests => limits.rpd = amount,
            Cap::DailyTokens => limits.tpd = amount,
            Cap::Concurrency => limits.concurrency = amount,
        }
        if amount.is_some() && matches!(self, Cap::DailyRequests | Cap::DailyTokens) {
            limits.day = Some("utc".into());
        }
    }
}

/// Gives a line for each variable that was found.
pub fn apply(spec: &mut Spec, variable: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let mut notes = Vec::new();
    for (provider_name, provider) in &mut spec.providers {
        let platforms = [Some(provider_name.as_str()), provider.kind.map(|kind| kind.name())];
        for (cap, stem) in CAPS {
            let own = platforms.iter().flatten().map(|platform| format!("{stem}_{}", in_capitals(platform)));
            let mut names = own.chain((cap == Cap::Concurrency).then(|| stem.to_owned()));
            let Some((value, name)) = names.find_map(|name| Some((variable(&name)?, name))) else { continue };
            let number = value.trim().parse::<u64>().ok();
            if number.is_none() && cap != Cap::Concurrency {
                notes.push(format!("{name} is ignored: it is not a whole number"));
                continue;
            }
            let amount = number.filter(|number| *number > 0).map(Amount);
            provider.accounts.values_mut().for_each(|account| cap.set(&mut account.limits, amount));
            notes.push(match amount {
                Some(Amount(amount)) => format!("{name} limits each account of {provider_name} to {amount}"),
                None => format!("{name} lifts that limit from each account of {provider_name}"),
            });
        }
    }
    notes
}

fn in_capitals(name: &str) -> String {
    name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: &str = "
        providers:
          openrouter: {limits: {rpd: 1000}}
          groq: {limits: {concurrency: 9}}
          groq-eu: {kind: groq, accounts: {a: {}, default: {}}}";

    fn limits(provider: &str, variables: &[(&str, &str)]) -> LimitsSpec {
        let mut spec = Spec::read(POLICY).unwrap();
        apply(&mut spec, |name| variables.iter().find(|(set, _)| *set == name).map(|(_, value)| value.to_string()));
        spec.providers[provider].accounts["default"].limits.clone()
    }

    #[test]
    fn a_cap_is_replaced_by_a_number_and_removed_by_zero() {
        let rpd = |value| limits("openrouter", &[("PROVIDER_DAILY_REQUEST_CAP_OPENROUTER", value)]).rpd;
        assert_eq!(limits("openrouter", &[]).rpd, Some(Amount(1000)));
        assert_eq!([rpd("50"), rpd(" 50 "), rpd("0")], [Some(Amount(50)), Some(Amount(50)), None]);
        assert_eq!([rpd("-1"), rpd("many"), rpd("")], [Some(Amount(1000)); 3]);
    }

    #[test]
    fn only_daily_caps_move_the_day_to_utc() {
        let daily = limits("groq", &[("PROVIDER_DAILY_TOKEN_CAP_GROQ", "5000")]);
        assert_eq!((daily.tpd, daily.day.as_deref()), (Some(Amount(5000)), Some("utc")));
        let minute = limits("groq", &[("PROVIDER_MINUTE_REQUEST_CAP_GROQ", "40")]);
        assert_eq!((minute.rpm, minute.day), (Some(Amount(40)), None));
    }

    #[test]
    fn a_providers_name_wins_over_its_kind() {
        let [kind, name] = [("PROVIDER_MINUTE_REQUEST_CAP_GROQ", "1"), ("PROVIDER_MINUTE_REQUEST_CAP_GROQ_EU", "2")];
        assert_eq!(limits("groq-eu", &[kind]).rpm, Some(Amount(1)));
        assert_eq!(limits("groq-eu", &[kind, name]).rpm, Some(Amount(2)));
        assert_eq!(limits("openrouter", &[kind, name]).rpm, None);
    }

    #[test]
    fn a_providers_concurrency_wins_over_the_global_one_even_when_it_is_no_cap() {
        let global = ("MAX_CONCURRENT_REQUESTS_PER_KEY", "5");
        let concurrency =
            |provider, value| limits(provider, &[global, ("MAX_CONCURRENT_REQUESTS_PER_KEY_GROQ", value)]).concurrency;
        assert_eq!([concurrency("groq", "2"), concurrency("openrouter", "2")], [Some(Amount(2)), Some(Amount(5))]);
        assert_eq!([concurrency("groq", "0"), concurrency("groq", "lots")], [None, None]);
    }
}
