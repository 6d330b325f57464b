//! The crate through its public interface, in one binary so that it links once.

mod estimates;
mod failures;
mod paths;
mod properties;
mod recordings;
mod replies;
mod requests;
mod support;
