//! A scope is anything with a count of its own: a tenant, a key, an account, a model of an account.

use std::sync::Arc;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{Build, Calendar, GaugeId, Period};
use crate::spec::{Amount, Decimal, LimitsSpec, PolicyError, RampSpec};
use crate::{Meter, Span, Time};

/// `LEVEL/NAME/…`, such as `team/search/web`. What traffic names follows a `#`: `user/search/web#5f1c…`.
pub type Key = Arc<str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Organization,
    Tenant,
    Team,
    Key,
    User,
    Class,
    Profile,
    /// One model of one account.
    Model,
    Account,
}

impl Level {
    pub const fn name(self) -> &'static str {
        match self {
            Level::Organization => "organization",
            Level::Tenant => "tenant",
            Level::Team => "team",
            Level::Key => "key",
            Level::User => "user",
            Level::Class => "class",
            Level::Profile => "profile",
            Level::Model => "model",
            Level::Account => "account",
        }
    }

    pub const fn is_provider(self) -> bool {
        matches!(self, Level::Model | Level::Account)
    }

    /// Whether a scope's key is of such a level.
    pub fn is_provider_key(key: &str) -> bool {
        key.starts_with(Level::Model.name()) || key.starts_with(Level::Account.name())
    }

    /// Whether it belongs to one caller, and not to all.
    pub const fn is_callers(self) -> bool {
        matches!(self, Level::Tenant | Level::Team | Level::Key | Level::User)
    }

    pub fn key(self, names: &[&str]) -> Key {
        [&[self.name()], names].concat().join("/").into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub id: GaugeId,
    pub amount: Option<u64>,
    pub ramp: Option<Ramp>,
}

/// A window may hold `start`, or `1 + growth` times what the window before it held.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ramp {
    pub start: u64,
    pub growth: f64,
}

#[derive(Clone, Debug)]
pub struct Scope {
    pub key: Key,
    pub level: Level,
    pub limits: Vec<Limit>,
    /// The limits as written, under any override.
    pub written: LimitsSpec,
    pub calendar: Calendar,
    pub paused: bool,
    /// The part of its limits that is promised to tenants, or for a tenant, to its teams.
    pub promised: f64,
    /// The part of its limits that is promised to classes.
    pub promised_to_classes: f64,
    /// It stands for many scopes, which traffic names.
    pub is_template: bool,
}

impl Scope {
    /// A scope with no limits, such as one that no policy names any more.
    pub fn blank(key: Key) -> Scope {
        Scope {
            key,
            level: Level::Organization,
            limits: Vec::new(),
            written: LimitsSpec::default(),
            calendar: Calendar::Zone(TimeZone::UTC),
            paused: false,
            promised: 0.0,
            promised_to_classes: 0.0,
            is_template: false,
        }
    }

    pub fn instance(&self, name: &str) -> Arc<Scope> {
        Arc::new(Scope { key: format!("{}#{name}", self.key).into(), is_template: false, ..self.clone() })
    }

    /// Whether there is anything to keep for it. Providers always have their health.
    pub fn has_record(&self) -> bool {
        self.level.is_provider() || !self.limits.is_empty()
    }

    pub fn max_stream_duration(&self) -> Option<Span> {
        self.written.max_stream_duration.map(|duration| duration.0)
    }

    pub fn counts_usd(&self) -> bool {
        self.limits.iter().any(|limit| limit.id.meter == Meter::Usd)
    }

    /// How much longer than its window a charge counts, since the provider saw the request later than it was sent.
    pub fn grace(&self, period: Period) -> Span {
        period.length().times(0.1).min(Span(100))
    }

    /// When a charge made at `at` stops counting. A sliding window has 60 slots, and each expires one window after
    /// it closes.
    pub fn expiry(&self, period: Period, at: Time) -> Time {
        self.calendar.end_of(period, at).unwrap_or_else(|| {
            let slot = period.slot();
            Time(at.0 - at.0 % slot.0) + slot + period.length() + self.grace(period)
        })
    }

    /// Where it stands in the policy file.
    pub(super) fn path(&self) -> Vec<&str> {
        let key = self.key.split('#').next().unwrap_or_default();
        let parts = if self.level == Level::Profile { 2 } else { 4 };
        match (self.level, key.splitn(parts, '/').skip(1).collect::<Vec<_>>().as_slice()) {
            (Level::Tenant, &[tenant]) => vec!["tenants", tenant],
            (Level::Team | Level::User, &[tenant, team]) => vec!["tenants", tenant, "teams", team],
            (Level::Key, &[tenant, key]) => vec!["tenants", tenant, "api_keys", key],
            (Level::Key, &[tenant, team, key]) => vec!["tenants", tenant, "teams", team, "api_keys", key],
            (Level::Class, &[class]) => vec!["classes", class],
            (Level::Profile, &[profile]) => vec!["profiles", profile],
            (Level::Account, &[provider, account]) => vec!["providers", provider, "accounts", account],
            (Level::Model, &[provider, account, model]) => {
                vec!["providers", provider, "accounts", account, "models", model]
            }
            _ => vec!["organization"],
        }
    }

    fn limit_mut(&mut self, id: GaugeId) -> Option<&mut Limit> {
        if self.limits.iter().all(|limit| limit.id != id) {
            self.limits.push(Limit { id, amount: None, ramp: None });
        }
        self.limits.iter_mut().find(|limit| limit.id == id)
    }

    /// Adds a limit, or lowers the one that counts the same thing.
    pub(super) fn cap(&mut self, meter: Meter, period: Period, amount: u64) {
        if let Some(limit) = self.limit_mut(GaugeId { meter, period }) {
            limit.amount = Some(limit.amount.map_or(amount, |known| known.min(amount)));
        }
    }

    fn add_written_limits(&mut self) -> Result<(), PolicyError> {
        let count = |amount: Option<Amount>| amount.map(|amount| amount.0);
        let nano_usd = |usd: Option<Decimal>| usd.map(|usd| (usd.0 * 1e9).min(1e18).round() as u64);
        let (limits, minute) = (&self.written, Period::Sliding(Span::MINUTE));
        let mut all = vec![
            (Meter::Requests, minute, count(limits.rpm)),
            (Meter::Requests, Period::Day, count(limits.rpd)),
            (Meter::Tokens, minute, count(limits.tpm)),
            (Meter::Tokens, Period::Day, count(limits.tpd)),
            (Meter::InputTokens, minute, count(limits.input_tpm)),
            (Meter::OutputTokens, minute, count(limits.output_tpm)),
            (Meter::Concurrency, Period::InFlight, count(limits.concurrency)),
            (Meter::Usd, Period::Day, nano_usd(limits.usd_per_day)),
            (Meter::Usd, Period::Month, nano_usd(limits.usd_per_month)),
        ];
        for window in limits.windows.iter().flatten() {
            let amounts = [
                (Meter::Requests, count(window.requests)),
                (Meter::Tokens, count(window.tokens)),
                (Meter::InputTokens, count(window.input_tokens)),
                (Meter::OutputTokens, count(window.output_tokens)),
                (Meter::Usd, nano_usd(window.usd)),
            ];
            if window.per.0 < Span(100) || amounts.iter().all(|(_, amount)| amount.is_none()) {
                let message = "a window needs a `per` of 100ms or more and an amount, like {requests: 450, per: 10s}";
                return Err(PolicyError::at(&self.path(), message));
            }
            all.extend(amounts.map(|(meter, amount)| (meter, Period::Sliding(window.per.0), amount)));
        }
        for (meter, period, amount) in all {
            if let Some(amount) = amount {
                self.cap(meter, period, amount);
            }
        }
        Ok(())
    }

    fn add_ramp(&mut self, ramp: &RampSpec) -> Result<(), PolicyError> {
        let per = ramp.per.map_or(Span::MINUTE, |per| per.0);
        if per < Span::SECOND || (ramp.requests.is_none() && ramp.tokens.is_none()) {
            let message = "a ramp needs a start and a period of 1s or more, like {tokens: 20000, growth: 50%}";
            return Err(PolicyError::at(&[self.path(), vec!["ramp"]].concat(), message));
        }
        let growth = ramp.growth.map_or(0.5, |growth| growth.0);
        for (meter, start) in [(Meter::Requests, ramp.requests), (Meter::Tokens, ramp.tokens)] {
            if let Some(start) = start
                && let Some(limit) = self.limit_mut(GaugeId { meter, period: Period::Sliding(per) })
            {
                limit.ramp = Some(Ramp { start: start.0, growth });
            }
        }
        Ok(())
    }
}

impl Build<'_> {
    /// A scope under its overrides. Its days are UTC unless `limits` says otherwise.
    pub(super) fn scope(
        &self,
        level: Level,
        names: &[&str],
        limits: &LimitsSpec,
        ramp: Option<&RampSpec>,
    ) -> Result<Scope, PolicyError> {
        let key = level.key(names);
        let mut scope = Scope {
            written: self.overrides.limits.get(&*key).map_or_else(|| limits.clone(), |own| own.limits_over(limits)),
            paused: self.overrides.paused.contains(&*key),
            level,
            ..Scope::blank(key)
        };
        if let Some(day) = &scope.written.day {
            let fix = "write utc, rolling or a time zone such as Europe/Paris";
            let unknown = || PolicyError::at(&scope.path(), format!("unknown `day` `{day}`: {fix}"));
            scope.calendar = Calendar::parse(day).ok_or_else(unknown)?;
        }
        scope.add_written_limits()?;
        ramp.map_or(Ok(()), |ramp| scope.add_ramp(ramp))?;
        Ok(scope)
    }

    pub(super) fn register(&mut self, scope: Scope) -> Arc<Scope> {
        let scope = Arc::new(scope);
        self.scopes.push(scope.clone());
        scope
    }
}
