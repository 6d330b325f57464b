//! Whether a request goes now, waits, goes elsewhere or is refused.

mod attempt;
mod choice;
mod demand;
mod queue;
mod request;
mod reservation;

pub use attempt::Admission;
pub use demand::{Amounts, Cost, Demand, Input, Output, Scale};
pub use queue::Queue;
pub use request::Request;
pub use reservation::{Reservation, Used};
