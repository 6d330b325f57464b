//! What a worker adds to the account of shares and weights, beyond what taking a reservation does.

use super::{Flight, SharedData, Worker};
use crate::Time;
use crate::admission::{Amounts, Scale, Used};
use crate::fleet::{Correction, Debit};
use crate::ledger::Allowance;
use crate::policy::Scope;

impl Flight {
    /// What its parties are debited in a scope when it is admitted.
    fn guess(&self, scope: &Scope) -> Amounts {
        let scale = if scope.level.is_provider() { Scale::provider } else { Scale::plain };
        self.target().map_or_default(|target| scale(target).cost(&self.request.demand, target).expected)
    }
}

impl<S: SharedData> Worker<S> {
    /// Under a lease the sidecar keeps that account, and must be told.
    pub(super) fn post_debits(&mut self, flight: &Flight, now: Time) {
        if self.allowance(now) != Allowance::Leased {
            return;
        }
        for (scope, _) in flight.reservation.parts() {
            let owners = flight.request.stake(scope).owners();
            if scope.level.is_provider() || !owners.is_empty() {
                // With no share to debit, only the priority is news.
                let amounts = if owners.is_empty() { Amounts::default() } else { flight.guess(scope) };
                let (key, priority) = (scope.key.clone(), flight.request.class.priority);
                self.outbox.debit(Debit { key, priority, owners: owners.into_vec(), amounts });
            }
        }
    }

    /// For a request that waited. Its output was guessed when it arrived, and a whole backlog can share one bad guess.
    pub(super) fn correct_debits(&mut self, flight: &Flight, used: &Used, now: Time) {
        for (scope, _) in flight.reservation.parts() {
            let stake = flight.request.stake(scope);
            let [tenant, team] = stake.parties.map(|party| party.id);
            let used = if scope.level.is_provider() { used.provider } else { used.plain };
            let (guessed, used) = (flight.guess(scope), Amounts { concurrency: used.requests, ..used });
            let (key, owners) = (scope.key.clone(), stake.owners().into_vec());
            let correction = Correction { key, tenant, team, owners, guessed, used };
            if flight.was_ticket {
                self.outbox.correct(correction);
            } else {
                self.amend(scope, now, |record, cx| record.correct(scope, &correction, cx));
            }
        }
    }
}
