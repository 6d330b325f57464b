//! Points and lengths of time, in milliseconds. All arithmetic saturates.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch, on the clock of whoever passes it in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub u64);

/// A length of time in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Span(pub u64);

impl Time {
    pub const NEVER: Time = Time(u64::MAX);

    /// This moment on another clock, which read `ours` when its own read `theirs`.
    pub fn shifted(self, theirs: Time, ours: Time) -> Time {
        if self >= theirs { ours + (self - theirs) } else { ours - (theirs - self) }
    }
}

impl Span {
    pub const ZERO: Span = Span(0);
    pub const SECOND: Span = Span::seconds(1);
    pub const MINUTE: Span = Span::seconds(60);
    pub const HOUR: Span = Span::seconds(3600);
    pub const DAY: Span = Span::seconds(86_400);

    pub const fn seconds(seconds: u64) -> Span {
        Span(seconds.saturating_mul(1000))
    }

    pub const fn minutes(minutes: u64) -> Span {
        Span(minutes.saturating_mul(60_000))
    }

    pub fn times(self, factor: f64) -> Span {
        Span((self.0 as f64 * factor) as u64)
    }

    /// How many times `other` fits into this.
    pub fn per(self, other: Span) -> f64 {
        self.0 as f64 / other.0.max(1) as f64
    }
}

impl Add<Span> for Time {
    type Output = Time;
    fn add(self, span: Span) -> Time {
        Time(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Time {
    type Output = Time;
    fn sub(self, span: Span) -> Time {
        Time(self.0.saturating_sub(span.0))
    }
}

impl Sub for Time {
    type Output = Span;
    fn sub(self, earlier: Time) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl Add for Span {
    type Output = Span;
    fn add(self, other: Span) -> Span {
        Span(self.0.saturating_add(other.0))
    }
}

/// In the largest unit that divides it: `90s`, `20m`, `300ms`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(Span::DAY, "d"), (Span::HOUR, "h"), (Span::MINUTE, "m"), (Span::SECOND, "s")];
        match units.iter().find(|(unit, _)| *self >= *unit && self.0.is_multiple_of(unit.0)) {
            Some((unit, name)) => write!(f, "{}{name}", self.0 / unit.0),
            None => write!(f, "{}ms", self.0),
        }
    }
}
