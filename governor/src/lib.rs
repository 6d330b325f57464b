//! Sluice's policy and every decision that it makes.
//!
//! Nothing here does I/O or reads a clock: time and state are passed in, so the filter, the sidecar and the
//! simulations run the same code.

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::unreachable)]
#![deny(clippy::indexing_slicing, clippy::string_slice)]

pub mod admission;
pub mod fleet;
pub mod kinds;
pub mod ledger;
mod overrides;
pub mod pattern;
pub mod policy;
pub mod proxy;
pub mod spec;
mod time;
mod traffic;
pub mod usage;
mod verdict;
pub mod wiring;

pub use overrides::Overrides;
pub use policy::{Policy, Scope};
pub use spec::{PolicyError, Spec};
pub use time::{Span, Time};
pub use traffic::{Api, Cause, Estimate, Failure, Kind, LimitReport, Meter, Needs, Usage};
pub use verdict::{Decision, Grant, Limiter, Refusal, Remaining, Standing};
