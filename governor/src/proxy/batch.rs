//! Events that reach a worker together, and so can share their reads and writes of shared data.

use super::{SharedData, Worker};
use crate::Time;
use crate::admission::{Reservation, Used};
use crate::fleet::News;
use crate::ledger::Ledger;

#[derive(Default)]
pub(super) struct Batch {
    is_open: bool,
    /// Calls that have ended and are not in the ledger yet, and their providers' answers.
    ended: Vec<(Reservation, Used)>,
    answers: Vec<News>,
}

impl<S: SharedData> Worker<S> {
    /// For events that have all happened by now. Until the batch is closed, a new request is decided on records that
    /// may be as old as this moment, and settlements are written only when the next decision needs them.
    pub fn open_batch(&mut self) {
        self.shared.refresh();
        self.batch.is_open = true;
    }

    pub fn close_batch(&mut self, now: Time) {
        self.file_settlements(now);
        self.batch.is_open = false;
    }

    pub(super) fn refresh_unless_batched(&mut self) {
        if !self.batch.is_open {
            self.shared.refresh();
        }
    }

    pub(super) fn settle_with_batch(&mut self, reservation: Reservation, used: Used, answer: Option<News>, now: Time) {
        self.batch.ended.push((reservation, used));
        self.batch.answers.extend(answer);
        if !self.batch.is_open {
            self.file_settlements(now);
        }
    }

    pub(super) fn file_settlements(&mut self, now: Time) {
        if self.batch.ended.is_empty() {
            return;
        }
        self.refresh_unless_batched();
        let allowance = self.allowance(now);
        let (cx, Batch { ended, answers, .. }) = (self.member.context(now, allowance), &mut self.batch);
        self.shared.now = now;
        Reservation::settle(ended, &mut self.shared, &cx, |scope, record| {
            answers.iter().filter(|news| news.key == scope.key).map(|news| record.hear(scope, news, &cx)).count() > 0
        });
        ended.clear();
        answers.drain(..).for_each(|news| self.outbox.tell(news));
    }
}
