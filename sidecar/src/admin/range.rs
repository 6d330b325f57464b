//! The stretch of time that a query covers. It is widened to whole steps, and each reply states the result.

use std::ops::Range;

use serde_json::{Value, json};
use sluice_governor::spec::Duration;
use sluice_governor::{Span, Time};
use tokio::sync::SemaphorePermit;

use super::problem::{Params, Problem, word};
use super::{Admin, recent};
use crate::Step;

/// More groups than this in one reply are refused.
pub const MAX_ROWS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resolution {
    Live,
    Stored(Step),
}

impl Resolution {
    fn parse(text: &str) -> Result<Resolution, &'static str> {
        match text {
            "live" => Ok(Resolution::Live),
            _ => word(text).map(Resolution::Stored).map_err(|_| "write live, minute, hour or day"),
        }
    }

    fn length_and_reach(self) -> (Span, Span) {
        match self {
            Resolution::Live => (recent::STEP, recent::KEPT),
            Resolution::Stored(step) => (step.length(), step.kept()),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Stretch {
    pub times: Range<Time>,
    pub resolution: Resolution,
}

impl Stretch {
    pub fn take(params: &mut Params, now: Time) -> Result<Stretch, Problem> {
        let (from, to) = (params.take("from", instant)?, params.take("to", instant)?);
        let (last, step) = (params.take("last", word::<Duration>)?, params.take("step", Resolution::parse)?);
        let to = to.map_or(now, |to| to.min(now));
        let start = match (from, last) {
            (Some(_), Some(_)) => return Err(Problem::invalid("give `from` or `last`, not both")),
            (Some(from), None) => from,
            (None, last) => to - last.map_or(Span::HOUR, |last| last.0),
        };
        let usual = || if from.is_some() { exact_step(start..to, now) } else { chart_step(start..to, now) };
        Stretch::new(start..to, step.unwrap_or_else(|| Resolution::Stored(usual())), now)
    }

    fn new(Range { start, end }: Range<Time>, resolution: Resolution, now: Time) -> Result<Stretch, Problem> {
        let (step, reach) = resolution.length_and_reach();
        let floor = |at: Time| Time(at.0 - at.0 % step.0);
        if start >= end {
            return Err(Problem::invalid("the range must start before its end, and before now"));
        }
        if start < floor(now - reach) {
            return Err(Problem::invalid(format!("steps of {step} reach back only {reach}")));
        }
        Ok(Stretch { times: floor(start)..Time(end.0.next_multiple_of(step.0)), resolution })
    }

    pub fn reply(&self, rows: Vec<Value>) -> Value {
        let step = self.resolution.length_and_reach().0;
        json!({"from": self.times.start, "to": self.times.end, "step_ms": step, "rows": rows})
    }
}

/// Milliseconds since the epoch, an RFC 3339 time, or a day in UTC.
fn instant(text: &str) -> Result<Time, &'static str> {
    let written = || {
        let at = text.parse().or_else(|_| format!("{text}T00:00Z").parse::<jiff::Timestamp>()).ok()?;
        at.as_millisecond().try_into().ok()
    };
    text.parse().ok().or_else(written).map(Time).ok_or("write it like 2027-01-31 or 2027-01-31T12:00:00Z")
}

/// The coarsest step that does not widen the range, else the finest that reaches it.
fn exact_step(times: Range<Time>, now: Time) -> Step {
    let fits = |step: &Step| [times.start, times.end].iter().all(|at| *at == now || at.0 % step.length().0 == 0);
    let finest = if now - times.start <= Step::Minute.kept() { Step::Minute } else { Step::Hour };
    [Step::Day, Step::Hour].into_iter().find(fits).unwrap_or(finest)
}

/// The finest step that gives at most 200 points.
fn chart_step(times: Range<Time>, now: Time) -> Step {
    let fits = |step: &Step| (times.end - times.start).per(step.length()) <= 200.0 && now - times.start <= step.kept();
    Step::ALL.into_iter().find(fits).unwrap_or(Step::Day)
}

pub fn too_many_rows() -> Problem {
    Problem::invalid(format!("the answer has more than {MAX_ROWS} rows: shorten the range, filter, or group by less"))
}

impl Admin {
    /// A standby could read the store too, but it lacks the live minutes and would tell half the story.
    pub(super) async fn turn_to_scan(&self) -> Result<SemaphorePermit<'_>, Problem> {
        self.policy()?;
        self.scans.acquire().await.map_err(Problem::internal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stated_range_is_widened_as_little_as_the_history_allows() {
        let at = |text| instant(text).unwrap();
        let now = at("2027-02-03T10:20:30Z");
        assert_eq!(exact_step(at("2027-01-01")..at("2027-02-01"), now), Step::Day);
        assert_eq!(exact_step(at("2027-02-01")..now, now), Step::Day);
        assert_eq!(exact_step(at("2027-01-01T00:00:00+01:00")..at("2027-02-01"), now), Step::Hour);
        assert_eq!(exact_step(at("2027-02-03T09:15:00Z")..now, now), Step::Minute);
        assert_eq!(exact_step(at("2027-01-20T09:15:00Z")..now, now), Step::Hour);

        let hours = |from| Stretch::new(at(from)..now, Resolution::Stored(Step::Hour), now).map(|it| it.times).ok();
        assert_eq!(hours("2027-01-20T09:15:00Z"), Some(at("2027-01-20T09:00:00Z")..at("2027-02-03T11:00:00Z")));
        assert_eq!((hours("2026-12-01"), hours("2027-03-01")), (None, None));
    }
}
