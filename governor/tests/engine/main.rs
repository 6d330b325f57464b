//! Admission through its public interface: workers over shared data, alone and with a sidecar.

mod cooldowns;
mod handover;
mod learning;
mod limits;
mod properties;
mod queues;
mod reports;
mod rig;
mod routing;
