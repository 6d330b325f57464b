//! A proxy's side of the engine: one [`Worker`] for each of Envoy's threads, over data that they share.

mod asking;
mod batch;
mod debits;
mod deferred;
mod flight;
mod forecast;
mod link;
mod memory;
mod post;
mod reporter;
mod roster;
mod shared;
mod waiting;
mod worker;

pub use flight::{Ending, Flight};
pub use forecast::{Forecasts, Sketch};
pub use memory::Memory;
pub use shared::{SharedData, SharedLedger};
pub use worker::{Action, Worker};
