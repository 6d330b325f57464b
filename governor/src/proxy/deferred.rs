//! Changes whose report can wait, so that among many busy callers each scope is named once for many requests.
//!
//! They lie within leases, which the sidecar counts as taken anyway.

use std::collections::BTreeSet;

use foldhash::HashSet;

use crate::ledger::{Gauge, Record};
use crate::pattern::stable_hash;
use crate::policy::{Key, Level};
use crate::{Span, Time};

/// Up to this many changes that could wait are reported at once. More take turns.
const FEW: usize = 32;
const TURN: Span = Span(100);
const TURNS: u64 = 40;
/// A scope that has used less of its leases than this is in no need of new ones.
const BARELY_USED: f64 = 0.1;

/// How long the sidecar can do without hearing of a change to this record.
pub(super) fn patience(key: &str, record: &Record) -> Span {
    // What a provider's headers teach rests on counts that are up to date.
    if Level::is_provider_key(key) {
        return Span::ZERO;
    }
    match record.gauges.iter().map(Gauge::part_of_lease_used).fold(0.0, f64::max) {
        ..BARELY_USED => Span(TURN.0 * TURNS),
        ..1.0 => Span::SECOND,
        _ => Span::ZERO,
    }
}

pub(super) struct Deferred {
    by_turn: [HashSet<Key>; TURNS as usize],
    /// The first turn that has not been taken.
    next: u64,
}

impl Deferred {
    pub fn new() -> Deferred {
        Deferred { by_turn: std::array::from_fn(|_| HashSet::default()), next: 0 }
    }

    /// The scopes to report now, of these `changed` ones and of earlier ones.
    pub fn due(&mut self, changed: Vec<(Key, Span)>, now: Time) -> BTreeSet<Key> {
        // A proxy that has gone quiet may be about to stop.
        let (mut due, is_quiet) = (BTreeSet::new(), changed.is_empty());
        for (key, patience) in changed {
            match self.turn_of(&key, patience) {
                Some(waiting) => waiting.insert(key),
                None => due.insert(key),
            };
        }
        let takes_turns = !is_quiet && self.by_turn.iter().map(HashSet::len).sum::<usize>() > FEW;
        let next = now.0 / TURN.0 + 1;
        let passed = next.checked_sub(std::mem::replace(&mut self.next, next)).filter(|_| takes_turns).unwrap_or(TURNS);
        for turn in next.saturating_sub(passed.min(TURNS))..next {
            due.extend(self.by_turn.get_mut((turn % TURNS) as usize).into_iter().flat_map(HashSet::drain));
        }
        due
    }

    /// A scope has a fixed place in each round of `patience`, so all its changes in one round meet there.
    fn turn_of(&mut self, key: &str, patience: Span) -> Option<&mut HashSet<Key>> {
        let round = (patience.0 / TURN.0).min(TURNS);
        let place = stable_hash(key).checked_rem(round)?;
        let turn = self.next + (place + round - self.next % round) % round;
        self.by_turn.get_mut((turn % TURNS) as usize)
    }
}
