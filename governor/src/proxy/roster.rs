//! Which workers of this Envoy are alive, and how much each has waiting.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::waiting::Crowd;
use super::{SharedData, SharedLedger};
use crate::ledger::{Allowance, Context, Holder, Living, Step};
use crate::{Span, Time};

const KEY: &str = "roster";
const HEARTBEAT: Span = Span::SECOND;
/// After this much silence a worker's slots are freed. Its tokens stay spent.
const DEAD_AFTER: Span = Span::seconds(10);

pub(super) type Crowds = BTreeMap<Arc<str>, Crowd>;

#[derive(Default, Serialize, Deserialize)]
struct Roster {
    next: Holder,
    workers: BTreeMap<Holder, (Time, Crowds)>,
}

/// One worker's place in the roster, and its last sight of the others.
pub(super) struct Member {
    pub holder: Holder,
    living: Living,
    beat_at: Time,
    published: Crowds,
}

impl Member {
    pub fn join(shared: &mut SharedLedger<impl SharedData>, now: Time) -> Member {
        let holder = shared.update(KEY, |roster: &mut Roster| {
            roster.workers.insert(roster.next, (now, Crowds::new()));
            roster.next = roster.next.saturating_add(1);
            Step::Write(roster.next - 1)
        });
        Member { holder, living: Living::default(), beat_at: Time::default(), published: Crowds::new() }
    }

    pub fn context(&self, now: Time, allowance: Allowance) -> Context<'_> {
        Context { now, allowance, holder: self.holder, living: &self.living, defers_charges: false, ceded: 0.0 }
    }

    /// Says whether a heartbeat was due.
    pub fn beat(&mut self, shared: &mut SharedLedger<impl SharedData>, crowds: Crowds, now: Time) -> bool {
        if (self.beat_at..self.beat_at + HEARTBEAT).contains(&now) && crowds == self.published {
            return false;
        }
        // A worker that was itself held up, or saw the clock jump, cannot tell who else was.
        let can_judge = now - self.beat_at < HEARTBEAT.times(3.0);
        self.living = shared.update(KEY, |roster: &mut Roster| {
            roster.workers.insert(self.holder, (now, crowds.clone()));
            match can_judge {
                true => roster.workers.retain(|_, (seen, _)| now - *seen < DEAD_AFTER),
                false => roster.workers.values_mut().for_each(|(seen, _)| *seen = now),
            }
            Step::Write(Living { holders: roster.workers.keys().copied().collect(), next: roster.next })
        });
        (self.beat_at, self.published) = (now, crowds);
        true
    }

    /// What the other workers have waiting in a class.
    pub fn crowds_elsewhere(&self, shared: &mut SharedLedger<impl SharedData>, class: &str) -> Vec<Crowd> {
        let roster: Roster = shared.get(KEY);
        let others = roster.workers.iter().filter(|(holder, _)| **holder != self.holder);
        others.filter_map(|(_, (_, crowds))| crowds.get(class).copied()).collect()
    }
}
