//! Whether a request goes now, waits, goes elsewhere or is refused.

mod choice;
mod demand;
mod queue;
mod request;
mod reservation;

pub use demand::{Amounts, Cost, Demand, Input, Output, Scale};
pub use queue::{Admission, Queue};
pub use request::Request;
pub use reservation::{Reservation, Used};
