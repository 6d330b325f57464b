//! Running and operating the sidecar.

pub mod embedded;
pub mod sidecar;
