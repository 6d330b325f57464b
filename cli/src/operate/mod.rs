//! Running and operating the sidecar.

mod client;
pub mod embedded;
pub mod pause;
pub mod sidecar;
pub mod status;
