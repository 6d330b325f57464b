//! Which workers of this Envoy are alive, and how much each has waiting.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::waiting::Backlog;
use super::{SharedData, SharedLedger};
use crate::ledger::{Holder, Living, Step};
use crate::{Span, Time};

const KEY: &str = "roster";
const HEARTBEAT: Span = Span::SECOND;
/// After this much silence a worker's slots are freed. Its tokens stay spent.
const DEAD_AFTER: Span = Span::seconds(10);

pub(super) type Backlogs = BTreeMap<Arc<str>, Backlog>;

#[derive(Default, Serialize, Deserialize)]
struct Roster {
    next: Holder,
    workers: BTreeMap<Holder, (Time, Backlogs)>,
}

/// One worker's place in the roster, and its last sight of the others.
pub(super) struct Member {
    pub holder: Holder,
    pub living: Living,
    beat_at: Time,
    published: Backlogs,
}

impl Member {
    pub fn join(shared: &mut SharedLedger<impl SharedData>, now: Time) -> Member {
        let holder = shared.update(KEY, |roster: &mut Roster| {
            roster.workers.insert(roster.next, (now, Backlogs::new()));
            roster.next = roster.next.saturating_add(1);
            Step::Write(roster.next - 1)
        });
        Member { holder, living: Living::default(), beat_at: Time::default(), published: Backlogs::new() }
    }

    pub fn beat(&mut self, shared: &mut SharedLedger<impl SharedData>, backlogs: &Backlogs, now: Time) {
        if (self.beat_at..self.beat_at + HEARTBEAT).contains(&now) && *backlogs == self.published {
            return;
        }
        // A worker that was itself held up, or saw the clock jump, cannot tell who else was.
        let can_judge = now - self.beat_at < HEARTBEAT.times(3.0);
        self.living = shared.update(KEY, |roster: &mut Roster| {
            roster.workers.insert(self.holder, (now, backlogs.clone()));
            match can_judge {
                true => roster.workers.retain(|_, (seen, _)| now - *seen < DEAD_AFTER),
                false => roster.workers.values_mut().for_each(|(seen, _)| *seen = now),
            }
            Step::Write(Living { holders: roster.workers.keys().copied().collect(), next: roster.next })
        });
        (self.beat_at, self.published) = (now, backlogs.clone());
    }

    /// What the other workers have waiting in a class.
    pub fn backlog_elsewhere(&self, shared: &mut SharedLedger<impl SharedData>, class: &str) -> Backlog {
        let roster: Roster = shared.get(KEY);
        let others = roster.workers.iter().filter(|(holder, _)| **holder != self.holder);
        others.filter_map(|(_, (_, backlogs))| backlogs.get(class)).fold(Backlog::default(), |sum, it| sum.plus(*it))
    }
}
