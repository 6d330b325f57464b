//! The calls of `Admit` that wait for a verdict.

use foldhash::HashMap;
use sluice_governor::fleet::{Verdict, Withdrawal};
use tokio::sync::oneshot;

/// A call is known to the authority by a number of its own, and to its proxy by its ticket. A ticket that is put
/// again is a new call, which the end of the old one must not touch.
#[derive(Default)]
pub struct Calls {
    by_number: HashMap<u64, (Withdrawal, oneshot::Sender<Verdict>)>,
    by_ticket: HashMap<Withdrawal, u64>,
}

impl Calls {
    pub fn open(&mut self, call: u64, ticket: Withdrawal) -> oneshot::Receiver<Verdict> {
        let (sender, receiver) = oneshot::channel();
        self.by_number.insert(call, (ticket, sender));
        self.by_ticket.insert(ticket, call);
        receiver
    }

    /// Dropping what this returns ends the call without a verdict.
    pub fn close(&mut self, call: u64) -> Option<oneshot::Sender<Verdict>> {
        let (ticket, sender) = self.by_number.remove(&call)?;
        self.by_ticket.remove(&ticket);
        Some(sender)
    }

    pub fn of(&self, ticket: Withdrawal) -> Option<u64> {
        self.by_ticket.get(&ticket).copied()
    }
}
