//! One limit across many proxies: the sidecar's side of it, and the messages between the two.
//!
//! While there is room, each proxy has a lease on a slice of every limit that it uses and decides alone. A request
//! that its lease does not cover becomes a [`Ticket`], and waits in the sidecar's one queue. While anything waits for
//! a scope there are no leases on it, so order and shares hold across the fleet.

mod answer;
mod authority;
mod books;
mod isolation;
mod leasing;
mod messages;
mod persistence;
mod rollouts;
mod status;
mod tickets;
mod versions;

pub use authority::Authority;
pub use messages::*;
pub use status::*;

use crate::Span;

/// A proxy uses its leases for this long after it sent the report that they answer, on its own clock.
pub const LEASE_LIFE: Span = Span(1500);
/// After its leases have come back, a proxy reports again this soon: every worker has posted its changes by then.
pub const CATCH_UP: Span = Span(20);
/// The sidecar counts a proxy's leases as spent after this much silence.
pub const SILENCE: Span = Span(2500);
