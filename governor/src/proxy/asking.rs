//! The requests that a worker puts to the sidecar, because its leases do not cover them.

use super::worker::queue_full;
use super::{Action, Flight, SharedData, Worker};
use crate::admission::{Admission, Request, Reservation};
use crate::fleet::{LEASE_LIFE, PolicyRef, Ticket, Verdict};
use crate::ledger::{Allowance, Ledger, Step};
use crate::policy::Target;
use crate::{Decision, Grant, Limiter, Refusal, Span, Time};

/// How soon a ticket that got no verdict is sent again.
const ASK_AGAIN: Span = Span(30);
/// A grant for a target that failed here this recently may have been made before the sidecar knew.
const FRESH_FAILURE: Span = Span(300);

impl<S: SharedData> Worker<S> {
    pub(super) fn ask(&mut self, id: u64, request: Request, with_policy: bool, now: Time) {
        let source = &self.policy.source;
        self.tickets += 1;
        let ticket = Ticket {
            proxy: self.link.proxy,
            id: (self.member.holder << 40) ^ self.tickets,
            policy: PolicyRef { digest: source.digest, json: with_policy.then(|| source.json.clone()) },
            caller: request.caller.key.clone(),
            user: request.user,
            class: request.class.name.clone(),
            profile: request.profile.name.clone(),
            demand: request.demand.clone(),
            waited: now - request.arrived,
            patience: request.deadline - now,
        };
        self.asked.insert(id, request);
        self.actions.push_back(Action::Ask(id, ticket));
    }

    /// Whether a request still waits for the sidecar's verdict.
    pub fn is_asking(&self, id: u64) -> bool {
        self.asked.contains_key(&id)
    }

    /// The sidecar's verdict on a ticket; `None` if the call failed.
    pub fn verdict(&mut self, id: u64, verdict: Option<Verdict>, now: Time) {
        if let Some(Verdict::Granted { id: granted, .. }) = &verdict {
            self.outbox.redeemed.push(*granted);
        }
        let Some(request) = self.asked.remove(&id) else { return };
        match verdict {
            Some(Verdict::Granted { grant, .. }) if !self.is_outdated(&request, &grant, now) => {
                let (cx, shared) = self.circumstances(now);
                let takes = grant.shadow.is_none();
                let taken =
                    takes.then(|| Reservation::take(shared, &request, grant.target, None, false, &cx)).flatten();
                let (reservation, here) = taken.unwrap_or_default();
                // To the sidecar, what it has leased out looks used.
                let requests_left = here.requests_left.or(grant.requests_left);
                let tokens_left = here.tokens_left.or(grant.tokens_left);
                let grant = Grant { requests_left, tokens_left, ..grant };
                self.go(id, Flight { request, grant, sent: now, reservation, was_ticket: true, answer: None });
            }
            Some(Verdict::Refused(refusal)) => {
                let had_no_seat =
                    !self.room.has(id) && refusal.retry_after.is_some_and(|it| it <= request.class.max_wait);
                let refusal = if had_no_seat { queue_full(&request) } else { refusal };
                self.conclude(id, Admission::Refused(request, refusal), now);
            }
            Some(Verdict::UnknownPolicy) => self.ask(id, request, true, now),
            // By this time the leases would have run out, had the sidecar gone.
            _ if now > request.deadline + LEASE_LIFE + LEASE_LIFE => {
                let refusal = Refusal {
                    retry_after: Some(Span::SECOND),
                    ..Refusal::new(Decision::RejectedLocally, Limiter::Sidecar)
                };
                self.conclude(id, Admission::Refused(request, refusal), now);
            }
            _ => {
                self.outbox.urgent = true;
                self.asked.insert(id, request);
                self.to_ask_again.insert((now + ASK_AGAIN, id));
            }
        }
    }

    /// Whether the sidecar made a grant without knowing something that is known here.
    fn is_outdated(&mut self, request: &Request, grant: &Grant, now: Time) -> bool {
        if self.allowance(now) != Allowance::Leased || self.link.is_catching_up {
            return true;
        }
        // A call that has just ended here may have used far more than the sidecar has heard of.
        if let Some(target) = request.target(grant.target).filter(|_| !self.policy.shadow) {
            self.shared.refresh();
            if now < request.deadline + LEASE_LIFE && request.is_shut_out(&mut self.shared, target, now) {
                return true;
            }
        }
        let is_closed = |target: &Target| {
            let account = &target.model.account;
            self.shared.refresh();
            [&target.scope, &account.scope].iter().any(|scope| {
                self.shared.apply(&scope.key, |record| {
                    let is_closed =
                        record.health.closed(now).is_some() || record.health.without_keys(&account.keys, now).is_some();
                    Step::Keep(is_closed && now - record.cooled_at < FRESH_FAILURE)
                })
            })
        };
        request.target(grant.target).map(is_closed).is_none_or(|closed| closed && !grant.probe && !self.policy.shadow)
    }

    /// Moves waiting requests to wherever they are decided now.
    pub(super) fn follow_link(&mut self, now: Time) {
        if self.allowance(now) != Allowance::Leased {
            self.to_ask_again.clear();
            for (id, request) in std::mem::take(&mut self.asked) {
                self.actions.push_back(Action::Withdraw(id));
                self.resubmit(id, request, now);
            }
            return;
        }
        self.resubmit_queued(now);
        while let Some(&(_, id)) = self.to_ask_again.first().filter(|(due, _)| *due <= now) {
            self.to_ask_again.pop_first();
            if let Some(request) = self.asked.remove(&id) {
                self.resubmit(id, request, now);
            }
        }
    }
}
