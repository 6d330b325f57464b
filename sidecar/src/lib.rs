//! The quota sidecar: one count for a fleet of proxies, kept across restarts.
//!
//! Every decision is made in memory by [`sluice_governor::fleet::Authority`]. This crate puts it on the network
//! (`service`), writes its state behind (`term`, [`store`]) and sees to it that one sidecar at a time is active
//! (`election`). [`start`] runs all of that, and a [`Handle`] is the operator's way in.

#![forbid(unsafe_code)]

mod access;
mod admin;
mod calls;
mod clock;
mod election;
mod handle;
mod history;
mod metrics;
mod options;
mod running;
mod service;
mod settings;
pub mod store;
mod term;

pub use access::{Token, admin_token};
pub use admin::ClientKey;
pub use handle::{Error, Handle, Health};
pub use history::{Sample, SampleKey, Step, StoredNote};
pub use options::Options;
pub use running::{Running, start};
pub use settings::{Action, AuditEntry, Changed, Settings};
