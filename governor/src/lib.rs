//! Sluice's policy and decisions.

mod time;
mod traffic;

pub use time::{Span, Time};
pub use traffic::{Api, Cause, Estimate, Failure, Kind, LimitReport, Meter, Needs, Usage};
