//! Puts off the work on requests and replies to the end of the event loop's turn, and does it for all together.
//!
//! Envoy's code for one request and the filter's do not fit the CPU's cache together. Taken in turns, each evicts the
//! other; in a batch, each stays. Nothing waits for a batch to fill: it is what one turn happened to bring.

use std::collections::VecDeque;

use crate::gateway::{ACTIONS_AT_ONCE, Filter};
use crate::host;
use crate::plugin::Exchanges;

/// Headers wait for the batch with at most this much of their body.
pub const MOST_UNREAD: usize = 32 << 10;

/// The streams that are held until the end of the turn.
#[derive(Default)]
pub struct Batch(VecDeque<u32>);

/// Has Envoy call a root back once it has handled the events in hand, as it does for an item in a shared queue.
///
/// Queues cannot be deleted, so the roots of one VM share one.
pub struct Bell {
    name: String,
    /// The queue, and the root that it calls.
    wired: Option<(host::Queue, u32)>,
}

impl Bell {
    pub fn new(random: u64) -> Bell {
        Bell { name: format!("bell/{random:x}"), wired: None }
    }

    fn ring(&mut self, root: u32) {
        let wired = self.wired.filter(|(_, called)| *called == root);
        self.wired.insert(wired.unwrap_or_else(|| (host::Queue::register(&self.name), root))).0.push();
    }
}

impl Filter<'_> {
    pub fn put_off(&mut self, stream: u32) {
        if self.core.batch.0.is_empty() {
            self.vm.bell.ring(self.core.root);
        }
        self.core.batch.0.push_back(stream);
    }

    /// Replies go first, since they free what the requests may need.
    pub fn run_batch(&mut self, exchanges: &mut Exchanges) {
        let batch = &mut self.core.batch.0;
        let streams: Vec<_> = batch.drain(..batch.len().min(ACTIONS_AT_ONCE as usize)).collect();
        if !batch.is_empty() {
            self.vm.bell.ring(self.core.root);
        }
        self.core.worker.open_batch();
        for step in [Filter::take_up_reply, Filter::take_up_headers, Filter::take_up_request] {
            for stream in &streams {
                exchanges.get_mut(stream).into_iter().for_each(|exchange| step(self, exchange));
            }
        }
        let now = self.now();
        self.core.worker.close_batch(now);
    }
}
