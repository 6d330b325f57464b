//! What each LLM API and provider looks like on the wire. Nothing here does I/O, reads a clock or panics.
//!
//! In the order a request meets them:
//!
//! 1. [`Route::of`] names the call, and [`Envelope`] shapes whatever Sluice answers by itself.
//! 2. [`Request::scan`] reads the body once, and [`Request::estimate`] sizes it for each candidate [`Family`].
//! 3. The [`Outline`] outlives the body and gives the [`Edits`] for the chosen target; [`upstream_path`] gives its path.
//! 4. [`limit_reports`] reads the reply's headers, [`classify`] an error, and a [`Reader`] a successful body.

#![forbid(unsafe_code)]
#![deny(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::unreachable,
    clippy::indexing_slicing,
    clippy::string_slice
)]

mod api;
mod envelope;
mod estimate;
mod failure;
mod headers;
mod json;
mod limits;
mod reply;
mod request;
mod route;
mod seal;
mod upstream;
mod wait;

pub use envelope::{Allowance, Envelope};
pub use estimate::Family;
pub use failure::{MAX_ERROR_BYTES, classify};
pub use headers::{Header, forwards_request_header, hides_response_header};
pub use json::MAX_NESTING;
pub use limits::limit_reports;
pub use reply::{Reader, Reported};
pub use request::{Destination, Edits, MAX_ITEMS, Outline, Request, ScanError, Splice};
pub use route::{Call, NotServed, Operation, Route, query_key};
pub use seal::{Seal, StateKind, StateRef};
pub use upstream::upstream_path;
