//! What one attempt leaves for the next.
//!
//! Each retry of the outer hop is a new request to the filter. Envoy keeps both hops on one thread, so the trail can
//! wait in this worker, under the id that the outer hop stamped. That id is random, so no caller can name a trail.

use foldhash::HashMap;
use sluice_governor::policy::Key;
use sluice_governor::{Span, Time};

/// A retry follows within milliseconds, unless the caller has left.
const TRAIL_LIFE: Span = Span::seconds(30);

#[derive(Clone)]
pub struct Trail {
    /// The outer hop's id for the request. Without one there is no failover.
    pub hop_id: Option<Box<[u8]>>,
    /// Random; names the request in refusals and logs.
    pub trace: u64,
    /// When its body had arrived for the first time. Its deadline counts from then.
    pub arrived: Option<Time>,
    /// From 1.
    pub attempt: u32,
    /// The scopes of the targets that have failed it.
    pub failed: Vec<Key>,
    /// A provider has answered it with a 429.
    pub was_rate_limited: bool,
}

impl Trail {
    pub fn new(trace: u64) -> Trail {
        Trail { hop_id: None, trace, arrived: None, attempt: 1, failed: Vec::new(), was_rate_limited: false }
    }

    pub fn trace_id(&self) -> String {
        hex::encode(self.trace.to_be_bytes())
    }
}

#[derive(Default)]
pub struct Trails(HashMap<Box<[u8]>, (Time, Trail)>);

impl Trails {
    pub fn leave(&mut self, trail: &Trail, now: Time) {
        if let Some(hop_id) = &trail.hop_id {
            self.0.insert(hop_id.clone(), (now, Trail { attempt: trail.attempt + 1, ..trail.clone() }));
        }
    }

    pub fn pick_up(&mut self, hop_id: &[u8]) -> Option<Trail> {
        self.0.remove(hop_id).map(|(_, trail)| trail)
    }

    pub fn expire(&mut self, now: Time) {
        self.0.retain(|_, (left_at, _)| now - *left_at < TRAIL_LIFE);
    }
}
