//! What a provider's response headers say about its limits.

use sluice_governor::{Kind, LimitReport, Meter, Span, Time};
use smallvec::SmallVec;

use crate::headers::{self, Header};
use crate::wait;

/// The headers about one limit.
#[derive(Clone, Copy, Debug)]
struct Group<'a> {
    meter: Meter,
    /// The window that the headers' names state.
    named: Option<Span>,
    limit: Option<u64>,
    remaining: Option<u64>,
    reset: Option<&'a str>,
    period: Option<Span>,
}

/// The limits that `headers` report. Unknown names, `-1` and junk are left out.
pub fn limit_reports(kind: Kind, headers: &[Header]) -> Vec<LimitReport> {
    let groups = groups(headers);
    // Beside its own two limits, Anthropic's `tokens` is only their sum.
    let split = kind == Kind::Anthropic && groups.iter().any(|group| group.meter == Meter::InputTokens);
    groups.iter().filter(|group| !(split && group.meter == Meter::Tokens)).filter_map(|g| g.report(kind)).collect()
}

/// The time until every limit that `headers` show as used up is whole again.
pub(crate) fn exhausted_for(headers: &[Header], now: Time) -> Option<Span> {
    let groups = groups(headers);
    groups.iter().filter(|group| group.remaining == Some(0)).filter_map(|group| wait::until(group.reset?, now)).max()
}

fn groups<'a>(headers: &[Header<'a>]) -> SmallVec<Group<'a>, 4> {
    let mut groups = SmallVec::<Group, 4>::new();
    for (name, value) in headers {
        let Some((field, (meter, named))) = parse_name(name) else { continue };
        let is_this = |group: &Group| (group.meter, group.named) == (meter, named);
        if !groups.iter().any(is_this) {
            groups.push(Group { meter, named, limit: None, remaining: None, reset: None, period: None });
        }
        let (Some(group), Some(value)) = (groups.iter_mut().find(|g| is_this(g)), headers::text(value)) else {
            continue;
        };
        let positive = || value.parse().ok().filter(|amount| *amount > 0);
        match field {
            "limit" => group.limit = positive(),
            "remaining" => group.remaining = value.parse().ok(),
            "reset" => group.reset = Some(value),
            "renewalperiod" => group.period = positive().map(Span::seconds),
            _ => {}
        }
    }
    groups
}

/// `x-ratelimit-FIELD-SUBJECT` or `anthropic-ratelimit-SUBJECT-FIELD`.
fn parse_name(name: &[u8]) -> Option<(&str, (Meter, Option<Span>))> {
    let (field, subject) = match name.strip_prefix(b"x-ratelimit-") {
        Some(rest) => headers::text(rest)?.split_once('-')?,
        None => headers::text(name.strip_prefix(b"anthropic-ratelimit-")?)?.rsplit_once('-').map(|(a, b)| (b, a))?,
    };
    const METERS: [(&str, Meter); 5] = [
        ("requests", Meter::Requests),
        ("req", Meter::Requests),
        ("tokens", Meter::Tokens),
        ("input-tokens", Meter::InputTokens),
        ("output-tokens", Meter::OutputTokens),
    ];
    let (meter, window) = METERS.iter().find_map(|(word, meter)| Some((*meter, subject.strip_prefix(word)?)))?;
    let named = match window {
        "" => None,
        "-second" => Some(Span::SECOND),
        "-10-second" => Some(Span::seconds(10)),
        "-minute" => Some(Span::MINUTE),
        "-hour" => Some(Span::HOUR),
        "-day" => Some(Span::DAY),
        "-month" => Some(Span::DAY.times(30.0)),
        _ => return None,
    };
    Some((field, (meter, named)))
}

impl Group<'_> {
    fn report(&self, kind: Kind) -> Option<LimitReport> {
        let window = match (self.named.or(self.period), kind, self.meter) {
            (Some(window), ..) => window,
            (None, Kind::Groq, Meter::Requests) => Span::DAY,
            // Alone, Azure's figure may be about a minute or about ten seconds of it.
            (None, Kind::Azure, Meter::Requests) if self.limit.is_none() => return None,
            (None, Kind::OpenAi | Kind::OpenAiCompatible, _) if self.is_daily() => Span::DAY,
            (None, ..) => Span::MINUTE,
        };
        let remaining = self.remaining.map(|remaining| remaining.min(self.limit.unwrap_or(u64::MAX)));
        self.limit.or(remaining).map(|_| LimitReport { meter: self.meter, window, limit: self.limit, remaining })
    }

    /// OpenAI gives minute and day limits the same names. Its buckets refill evenly, so a day's is whole again after
    /// `used × day ÷ limit`, where `used` is rounded up. The test is tight, lest a fixed minute pass for a day.
    fn is_daily(&self) -> bool {
        let (Some(limit), Some(remaining), Some(reset)) =
            (self.limit, self.remaining, self.reset.and_then(wait::duration))
        else {
            return false;
        };
        let used = limit.saturating_sub(remaining) as f64;
        let used_if_daily = reset.per(Span::DAY) * limit as f64;
        reset > Span::minutes(2) || ((used - 1.0).max(1.0) * 0.99..=used * 1.01).contains(&used_if_daily)
    }
}
