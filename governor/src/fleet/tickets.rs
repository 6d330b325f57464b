//! The requests that proxies bring to the sidecar.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::authority::context;
use super::{Authority, Ticket, Verdict};
use crate::admission::{Admission, Queue, Request, Reservation};
use crate::ledger::{Holder, MemoryLedger};
use crate::policy::Key;
use crate::{Limiter, Refusal, Span, Time};

/// A grant that a reporting proxy has not named by then is in doubt.
const GRANT_LIFE: Span = Span::seconds(3);
/// How long a request is held, whatever its class, while the leases that are in its way are taken back.
const RECALL: Span = Span(500);

/// A request that would have been refused while proxies still had leases on the scope that ran out.
struct Recalling {
    call: u64,
    request: Request,
    scope: Key,
    until: Time,
}

#[derive(Default)]
pub(super) struct Tickets {
    pub queue: Queue,
    pub policy_changed: bool,
    /// The digest of each waiting call's policy.
    policies: HashMap<u64, u64>,
    recalling: Vec<Recalling>,
    /// Grants that are on their way to a proxy, held in its name until it reports them.
    granted: BTreeMap<u64, (Holder, Reservation)>,
    next_id: u64,
}

impl Tickets {
    pub fn new(now: Time) -> Tickets {
        // Proxies may still name the grants of an earlier sidecar.
        Tickets { next_id: now.0 << 16, ..Tickets::default() }
    }

    pub fn redeem(&mut self, ledger: &mut MemoryLedger, id: u64, now: Time) {
        if let Some((_, reservation)) = self.granted.remove(&id) {
            reservation.cancel(ledger, &context(now));
        }
    }

    /// Drops a proxy's grants, whose holds have been dealt with along with the rest of its exposure.
    pub fn forget(&mut self, proxy: Holder) {
        self.granted.retain(|_, (holder, _)| *holder != proxy);
    }
}

impl Authority {
    /// Decides on a ticket, or keeps it under `call` until [`Authority::tick`] has a verdict.
    pub fn ask(&mut self, call: u64, ticket: Ticket, now: Time) -> Option<Verdict> {
        let Some(policy) = self.versions.use_version(ticket.policy.digest, now) else {
            return Some(Verdict::UnknownPolicy);
        };
        if !self.is_ready(now) || !self.is_in_charge(now) || !self.has_joined(ticket.proxy) {
            return Some(Verdict::NotReady);
        }
        let found = (policy.caller(&ticket.caller), policy.class(&ticket.class), policy.profiles.get(&ticket.profile));
        let (Some(caller), Some(class), Some(profile)) = found else {
            return Some(Verdict::Refused(Refusal::withdrawn(ticket.caller)));
        };
        let mut request =
            Request::new(caller.clone(), ticket.user, class.clone(), profile, ticket.demand, now - ticket.waited);
        (request.deadline, request.holder) = (now + ticket.patience.min(class.max_wait), ticket.proxy);
        self.tickets.policies.insert(call, ticket.policy.digest);
        let verdict = self.submit(call, request, policy.shadow, true, now);
        self.note_changes(now);
        verdict
    }

    fn has_joined(&self, proxy: Holder) -> bool {
        self.proxies.get(&proxy).is_some_and(|proxy| proxy.joined)
    }

    /// The caller has left.
    pub fn withdraw(&mut self, call: u64, now: Time) {
        self.tickets.queue.remove(&mut self.ledger, call, &context(now));
        self.tickets.recalling.retain(|held| held.call != call);
        self.tickets.policies.remove(&call);
        self.note_changes(now);
    }

    fn submit(&mut self, call: u64, request: Request, shadow: bool, may_recall: bool, now: Time) -> Option<Verdict> {
        let cx = self.granting(now);
        let admission = self.tickets.queue.submit(&mut self.ledger, call, request, shadow, &cx)?;
        self.conclude(call, admission, may_recall, now)
    }

    fn conclude(&mut self, call: u64, admission: Admission, may_recall: bool, now: Time) -> Option<Verdict> {
        let verdict = match admission {
            // What a silent proxy has in flight is not known, and it has gone on without the sidecar.
            Admission::Granted(request, reservation, _) if !self.has_joined(request.holder) => {
                reservation.cancel(&mut self.ledger, &context(now));
                Verdict::NotReady
            }
            Admission::Granted(request, reservation, grant) => {
                let id = self.tickets.next_id;
                self.tickets.next_id = id.wrapping_add(1);
                if reservation.parts().next().is_some() {
                    self.tickets.granted.insert(id, (request.holder, reservation));
                }
                Verdict::Granted { id, grant }
            }
            Admission::Refused(request, refusal) => {
                let is_full = matches!(refusal.limiter, Limiter::Limit(_) | Limiter::Reserved(_) | Limiter::Ramp(_));
                if let Some(scope) = refusal.scope.clone().filter(|_| is_full && refusal.retry_after.is_some()) {
                    let heat = self.hot.entry(scope.clone()).or_default();
                    (heat.at, heat.refused_at) = (now, now);
                    if may_recall && self.is_leased(&scope) {
                        self.tickets.recalling.push(Recalling { call, request, scope, until: now + RECALL });
                        return None;
                    }
                }
                Verdict::Refused(refusal)
            }
            Admission::Short(_) => Verdict::NotReady,
        };
        self.tickets.policies.remove(&call);
        Some(verdict)
    }

    fn is_leased(&self, key: &str) -> bool {
        let mut entries =
            self.books.get(key).into_iter().flat_map(|book| book.pages.values()).flat_map(|page| &page.entries);
        entries.any(|entry| entry.unspent() > 0)
    }

    fn doubt_old_grants(&mut self, now: Time) {
        while let Some(oldest) = self.tickets.granted.first_entry().filter(|it| now - it.get().1.sent > GRANT_LIFE) {
            let (proxy, grant) = oldest.remove();
            self.proxies.entry(proxy).and_modify(|proxy| proxy.doubted.push(grant));
        }
    }

    /// Takes every ticket out of the queue, and decides on it under the operators' new overrides.
    fn resubmit_queued(&mut self, now: Time, verdicts: &mut Vec<(u64, Verdict)>) {
        for (call, request) in self.tickets.queue.drain(&mut self.ledger, &context(now)) {
            let policy = self.tickets.policies.get(&call).and_then(|digest| self.versions.use_version(*digest, now));
            let verdict = match policy.and_then(|policy| request.under(&policy)) {
                Some(request) => self.submit(call, request, false, false, now),
                None => {
                    let refusal = Refusal::withdrawn(request.caller.key.clone());
                    self.conclude(call, Admission::Refused(request, refusal), false, now)
                }
            };
            verdicts.extend(verdict.map(|verdict| (call, verdict)));
        }
    }

    fn resubmit_recalling(&mut self, now: Time, verdicts: &mut Vec<(u64, Verdict)>) {
        for held in std::mem::take(&mut self.tickets.recalling) {
            if now < held.until && self.is_leased(&held.scope) {
                self.tickets.recalling.push(held);
            } else if let Some(verdict) = self.submit(held.call, held.request, false, false, now) {
                verdicts.push((held.call, verdict));
            }
        }
    }

    pub(super) fn advance_tickets(&mut self, now: Time) -> Vec<(u64, Verdict)> {
        self.doubt_old_grants(now);
        let mut verdicts = Vec::new();
        if std::mem::take(&mut self.tickets.policy_changed) {
            self.resubmit_queued(now, &mut verdicts);
        }
        self.resubmit_recalling(now, &mut verdicts);
        let (cx, mut decided) = (self.granting(now), Vec::new());
        self.tickets.queue.tick(&mut self.ledger, &cx, &mut decided);
        for (call, admission) in decided {
            verdicts.extend(self.conclude(call, admission, false, now).map(|verdict| (call, verdict)));
        }
        self.note_changes(now);
        verdicts
    }
}
