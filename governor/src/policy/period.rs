//! The stretches of time over which limits count.

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::{Meter, Span, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    InFlight,
    Sliding(Span),
    Day,
    Month,
}

impl Period {
    pub fn of(window: Span) -> Period {
        if window == Span::DAY { Period::Day } else { Period::Sliding(window) }
    }

    /// The grain in which a window that slides or rolls is counted.
    pub fn slot(self) -> Span {
        Span((self.length().0 / 60).max(1))
    }

    pub fn length(self) -> Span {
        match self {
            Period::InFlight => Span::ZERO,
            Period::Sliding(window) => window,
            Period::Day => Span::DAY,
            Period::Month => Span::seconds(30 * 86_400),
        }
    }
}

/// What is counted, over what time. A count is kept under this name, so it outlives a change of its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GaugeId {
    pub meter: Meter,
    pub period: Period,
}

impl GaugeId {
    /// The limit's name in a policy, or `tokens_per_10s` for a window.
    pub fn name(self) -> String {
        let meter = match self.meter {
            Meter::Concurrency => return "concurrency".into(),
            Meter::Requests => "requests",
            Meter::Tokens => "tokens",
            Meter::InputTokens => "input_tokens",
            Meter::OutputTokens => "output_tokens",
            Meter::Usd => "usd",
        };
        match (self.meter, self.period) {
            (Meter::Requests, Period::Sliding(Span::MINUTE)) => "rpm".into(),
            (Meter::Tokens, Period::Sliding(Span::MINUTE)) => "tpm".into(),
            (Meter::InputTokens, Period::Sliding(Span::MINUTE)) => "input_tpm".into(),
            (Meter::OutputTokens, Period::Sliding(Span::MINUTE)) => "output_tpm".into(),
            (Meter::Requests, Period::Day) => "rpd".into(),
            (Meter::Tokens, Period::Day) => "tpd".into(),
            (_, Period::Day) => format!("{meter}_per_day"),
            (_, Period::Month) => format!("{meter}_per_month"),
            (_, period) => format!("{meter}_per_{}", period.length()),
        }
    }
}

/// When days and months end.
#[derive(Clone, Debug, PartialEq)]
pub enum Calendar {
    Rolling,
    Zone(TimeZone),
}

impl Calendar {
    pub(super) fn parse(name: &str) -> Option<Calendar> {
        match name {
            "rolling" => Some(Calendar::Rolling),
            zone => TimeZone::get(zone).ok().map(Calendar::Zone),
        }
    }

    /// When the day or month that holds `at` ends, if it has an end.
    pub fn end_of(&self, period: Period, at: Time) -> Option<Time> {
        let (Calendar::Zone(zone), Period::Day | Period::Month) = (self, period) else { return None };
        let today = zone.to_datetime(jiff::Timestamp::from_millisecond(i64::try_from(at.0).ok()?).ok()?).date();
        let last_day = if period == Period::Month { today.last_of_month() } else { today };
        let end = zone.to_timestamp(last_day.tomorrow().ok()?.into()).ok()?;
        u64::try_from(end.as_millisecond()).ok().map(Time)
    }
}
