//! The ways providers write a length of time or a moment.

use std::fmt::NumBuffer;

use jiff::{Timestamp, tz::TimeZone};
use sluice_governor::{Span, Time};

use crate::headers::{self, Header};

/// A leading decimal number and what follows it.
fn number(text: &str) -> Option<(f64, &str)> {
    let end = text.bytes().take_while(|byte| byte.is_ascii_digit() || *byte == b'.').count();
    let (digits, rest) = text.split_at_checked(end)?;
    Some((digits.parse().ok()?, rest))
}

fn milliseconds(amount: f64) -> Span {
    // Rounds up, except for the noise of binary fractions.
    Span((amount - 1e-6).ceil() as u64)
}

/// A leading duration with units: Go's `9m38.016s`, or words such as `6 seconds`.
pub(crate) fn duration(text: &str) -> Option<Span> {
    let (mut rest, mut total) = (text, None);
    while let Some((amount, tail)) = number(rest.trim_start()) {
        let tail = tail.trim_start();
        let (unit, tail) = tail.split_at_checked(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()))?;
        let scale = match unit {
            "ns" => 1e-6,
            "us" | "µs" | "μs" => 1e-3,
            "ms" | "millisecond" | "milliseconds" => 1.0,
            "s" | "sec" | "second" | "seconds" => 1e3,
            "m" | "min" | "minute" | "minutes" => 6e4,
            "h" | "hour" | "hours" => 3.6e6,
            "d" | "day" | "days" => 8.64e7,
            _ => break,
        };
        total = Some(total.unwrap_or(0.0) + amount * scale);
        rest = tail;
    }
    total.map(milliseconds)
}

fn bare(text: &str) -> Option<f64> {
    number(text).filter(|(_, rest)| rest.is_empty()).map(|(amount, _)| amount)
}

/// The time until a reset given as a duration, as seconds, as a Unix time in seconds or milliseconds, or as a date.
pub(crate) fn until(text: &str, now: Time) -> Option<Span> {
    match bare(text) {
        Some(amount) if amount >= 1e12 => Some(Time(amount as u64) - now),
        Some(amount) if amount >= 1e9 => Some(Time((amount * 1e3) as u64) - now),
        Some(amount) => Some(milliseconds(amount * 1e3)),
        None => duration(text).or_else(|| until_date(text, now)),
    }
}

fn until_date(text: &str, now: Time) -> Option<Span> {
    let moment = text.parse().or_else(|_| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text));
    Some(time(moment.ok()?) - now)
}

/// The wait of `retry-after-ms` and `retry-after`. Azure can put a false zero in the first.
pub(crate) fn retry_after(headers: &[Header], now: Time) -> Option<Span> {
    let precise = headers::find(headers, "retry-after-ms").and_then(bare).map(milliseconds);
    let coarse = || {
        let text = headers::find(headers, "retry-after")?;
        bare(text).map(|seconds| milliseconds(seconds * 1e3)).or_else(|| until(text, now))
    };
    precise.filter(|wait| *wait > Span::ZERO).or_else(coarse)
}

/// The time until 00:00 UTC on the first of next month.
pub(crate) fn until_next_month(now: Time) -> Option<Span> {
    let first = TimeZone::UTC.to_datetime(timestamp(now)).date().last_of_month().tomorrow().ok()?;
    Some(time(TimeZone::UTC.to_timestamp(first.into()).ok()?) - now)
}

fn time(moment: Timestamp) -> Time {
    Time(moment.as_millisecond().try_into().unwrap_or(0))
}

/// Rounded down to a second.
fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_second((time.0 / 1000).cast_signed()).unwrap_or(Timestamp::MAX)
}

/// Rounded up to a second.
pub(crate) fn rfc3339(time: Time) -> String {
    timestamp(time + Span(999)).to_string()
}

/// As OpenAI writes it: `120ms`, `8.64s`, `6m0s`.
pub(crate) fn go_duration(span: Span) -> String {
    // Every reply has two of these, and `format!` would cost more than all its other headers.
    let (mut text, mut digits) = (String::with_capacity(16), NumBuffer::new());
    if (1..1000).contains(&span.0) {
        return text + span.0.format_into(&mut digits) + "ms";
    }
    if span >= Span::HOUR {
        text = text + (span.0 / 3_600_000).format_into(&mut digits) + "h";
    }
    if span >= Span::MINUTE {
        text = text + (span.0 / 60_000 % 60).format_into(&mut digits) + "m";
    }
    text += (span.0 / 1000 % 60).format_into(&mut digits);
    match (1000 + span.0 % 1000).format_into(&mut digits).trim_end_matches('0').strip_prefix('1') {
        None | Some("") => text + "s",
        Some(fraction) => text + "." + fraction + "s",
    }
}
