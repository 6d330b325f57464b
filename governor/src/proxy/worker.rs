//! One worker's admission, with or without a sidecar.
//!
//! The host feeds it events and carries out the [`Action`]s that it leaves.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::batch::Batch;
use super::link::{LINK, Link, OVERRIDES};
use super::post::Post;
use super::reporter::Reporter;
use super::roster::Member;
use super::waiting::{Space, WaitingRoom};
use super::{Flight, SharedData, SharedLedger};
use crate::admission::{Admission, Queue, Request};
use crate::fleet::{Reply, Report, Ticket};
use crate::ledger::{Allowance, Context, Ledger, Record, Step};
use crate::policy::{Class, Rollout, Scope};
use crate::{Decision, Limiter, Overrides, Policy, Refusal, Span, Time};

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly every action is the largest, so a box would only add work")]
pub enum Action {
    /// Send the request.
    Go(u64, Flight),
    Refuse(u64, Request, Refusal),
    /// Put this to the sidecar, and pass its verdict to [`Worker::verdict`].
    Ask(u64, Ticket),
    /// Cancel what was asked for this request.
    Withdraw(u64),
    /// Send this to the sidecar, and pass its reply to [`Worker::synced`].
    Report(Report),
}

pub struct Worker<S> {
    pub(super) policy: Arc<Policy>,
    pub(super) shared: SharedLedger<S>,
    pub(super) member: Member,
    pub(super) link: Link,
    /// The revision of the overrides that `policy` is under.
    revision: u64,
    reporter: Reporter,
    pub(super) outbox: Post,
    /// Requests that wait here.
    queue: Queue,
    /// Requests that the sidecar decides on, and those among them that are to be put to it again.
    pub(super) asked: BTreeMap<u64, Request>,
    pub(super) to_ask_again: BTreeSet<(Time, u64)>,
    /// How many tickets it has made.
    pub(super) tickets: u64,
    pub(super) room: WaitingRoom,
    pub(super) actions: VecDeque<Action>,
    pub(super) batch: Batch,
}

impl<S: SharedData> Worker<S> {
    /// `seed` is random. The first worker's becomes the name of this start of the proxy.
    pub fn new(policy: Arc<Policy>, data: S, seed: u64, now: Time) -> Self {
        let mut shared = SharedLedger::new(data);
        let member = Member::join(&mut shared, now);
        let link = shared.update(LINK, |link: &mut Link| {
            link.proxy = if link.proxy == 0 { seed.max(1) } else { link.proxy };
            Step::Write(link.clone())
        });
        let (outbox, queue, asked, to_ask_again, room, actions, batch) = Default::default();
        let reporter = Reporter::new();
        let mut worker = Worker {
            policy,
            shared,
            member,
            link,
            revision: 0,
            reporter,
            outbox,
            queue,
            asked,
            to_ask_again,
            tickets: 0,
            room,
            actions,
            batch,
        };
        worker.follow_overrides(now);
        worker
    }

    /// The policy under the operators' latest overrides.
    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// The part of the traffic that a rollout moves now.
    pub fn moved_part(&self, rollout: &Rollout) -> f64 {
        self.link.rollouts.iter().find(|(id, _)| *id == rollout.id).map_or(0.0, |(_, part)| *part)
    }

    /// Whether it is the one that talks to the sidecar, and so must tick even while it has no requests.
    pub fn is_reporter(&self) -> bool {
        self.link.reporter.is_some_and(|reporter| reporter.holder == self.member.holder)
    }

    /// Random, and the same for all workers of this start of the proxy.
    pub fn proxy_id(&self) -> u64 {
        self.link.proxy
    }

    /// How many requests wait in each class, in all workers.
    pub fn waiting(&mut self) -> Vec<(Arc<str>, u64)> {
        let waiting = |class: &Arc<Class>| {
            let elsewhere = self.member.crowds_elsewhere(&mut self.shared, &class.name);
            (class.name.clone(), elsewhere.iter().chain([&self.room.crowd(class)]).map(|it| it.all.requests).sum())
        };
        self.policy.classes.iter().map(waiting).collect()
    }

    pub fn allowance(&mut self, now: Time) -> Allowance {
        let Some(sidecar) = self.policy.sidecar() else { return Allowance::Whole };
        if now >= self.link.leased_until {
            // The link is read once a tick, and this worker may have missed some.
            self.link = self.shared.get(LINK);
        }
        self.link.allowance(sidecar, now)
    }

    fn parts(&mut self, now: Time) -> (Context<'_>, &mut SharedLedger<S>, &mut Queue) {
        self.file_settlements(now);
        let allowance = self.allowance(now);
        self.shared.now = now;
        (self.member.context(now, allowance), &mut self.shared, &mut self.queue)
    }

    pub(super) fn circumstances(&mut self, now: Time) -> (Context<'_>, &mut SharedLedger<S>) {
        let (cx, shared, _) = self.parts(now);
        (cx, shared)
    }

    /// Changes one scope's record, outside any decision.
    pub(super) fn amend(&mut self, scope: &Scope, now: Time, change: impl Fn(&mut Record, &Context<'_>)) {
        let (cx, shared) = self.circumstances(now);
        shared.refresh();
        shared.apply(&scope.key, |record| {
            record.tidy(scope, &cx);
            change(record, &cx);
            Step::Write(())
        });
    }

    /// A new request with a body of `bytes`. Sooner or later there is one `Go` or `Refuse` for it, unless it leaves.
    pub fn submit(&mut self, id: u64, mut request: Request, bytes: u64, now: Time) {
        request.holder = self.member.holder;
        let shadow = self.policy.shadow;
        self.refresh_unless_batched();
        let (cx, shared, queue) = self.parts(now);
        let mut request = match queue.submit(shared, id, request, shadow, &cx) {
            Some(Admission::Short(request)) => request,
            Some(admission) => return self.conclude(id, admission, now),
            None => return self.seat_queued(id, bytes, now),
        };
        // With no place to wait it may still go at once.
        if !self.seat(id, &request, bytes, now) {
            request.deadline = now;
        }
        self.ask(id, request, false, now);
    }

    fn seat_queued(&mut self, id: u64, bytes: u64, now: Time) {
        if self.queue.get(id).cloned().is_some_and(|request| !self.seat(id, &request, bytes, now)) {
            self.turn_away(id, now);
        }
    }

    /// Says whether the request's class had space for it.
    fn seat(&mut self, id: u64, request: &Request, bytes: u64, now: Time) -> bool {
        let elsewhere = self.member.crowds_elsewhere(&mut self.shared, &request.class.name);
        loop {
            match self.room.space(request, bytes, &elsewhere) {
                Space::Free => break self.room.enter(id, request, bytes),
                Space::After(other) => self.turn_away(other, now),
                Space::Full => return false,
            }
        }
        true
    }

    /// Makes way for the requests with which other workers have overbooked a class.
    fn shed_surplus(&mut self, now: Time) {
        for class in &self.policy.clone().classes {
            if self.room.crowd(class).all.requests == 0 {
                continue;
            }
            let elsewhere = self.member.crowds_elsewhere(&mut self.shared, &class.name);
            while let Some(id) = self.room.surplus(class, &elsewhere) {
                self.turn_away(id, now);
            }
        }
        self.member.beat(&mut self.shared, self.room.crowds(), now);
    }

    fn turn_away(&mut self, id: u64, now: Time) {
        if let Some(request) = self.leave(id, now) {
            let refusal = queue_full(&request);
            self.actions.push_back(Action::Refuse(id, request, refusal));
        }
    }

    /// A waiting request's caller has gone.
    pub fn leave(&mut self, id: u64, now: Time) -> Option<Request> {
        self.room.leave(id);
        if let Some(request) = self.asked.remove(&id) {
            self.actions.push_back(Action::Withdraw(id));
            return Some(request);
        }
        let (cx, shared, queue) = self.parts(now);
        queue.remove(shared, id, &cx)
    }

    pub(super) fn conclude(&mut self, id: u64, admission: Admission, now: Time) {
        match admission {
            Admission::Granted(request, reservation, grant) => {
                let flight = Flight { request, grant, sent: now, reservation, was_ticket: false, answer: None };
                self.post_debits(&flight, now);
                self.go(id, flight);
            }
            Admission::Refused(request, refusal) => {
                self.room.leave(id);
                self.actions.push_back(Action::Refuse(id, request, refusal));
            }
            Admission::Short(request) => self.ask(id, request, false, now),
        }
    }

    pub(super) fn go(&mut self, id: u64, flight: Flight) {
        self.room.leave(id);
        self.actions.push_back(Action::Go(id, flight));
    }

    /// The sidecar's reply to a report; `None` if the call failed.
    pub fn synced(&mut self, reply: Option<Reply>, now: Time) {
        self.post();
        self.shared.now = now;
        self.reporter.answered(&mut self.shared, reply, now);
        self.shared.written.clear();
        self.link = self.shared.get(LINK);
    }

    /// Call this every 10 ms.
    pub fn tick(&mut self, now: Time) {
        if self.member.beat(&mut self.shared, self.room.crowds(), now) {
            self.shed_surplus(now);
        }
        if self.policy.sidecar().is_some() {
            self.link = self.shared.get(LINK);
            self.follow_overrides(now);
            self.follow_link(now);
        }
        if !self.queue.is_empty() {
            let mut decided = Vec::new();
            let (cx, shared, queue) = self.parts(now);
            queue.tick(shared, &cx, &mut decided);
            decided.into_iter().for_each(|(id, admission)| self.conclude(id, admission, now));
        }
        self.post();
        if self.policy.sidecar().is_some() {
            let allowance = self.allowance(now);
            let cx = self.member.context(now, allowance);
            self.actions
                .extend(self.reporter.poll(&mut self.shared, &self.link, &self.policy, &cx).map(Action::Report));
        }
    }

    /// Hands this worker's changes to the reporter.
    pub fn post(&mut self) {
        let own = Post { changed: std::mem::take(&mut self.shared.written), ..std::mem::take(&mut self.outbox) };
        if self.policy.sidecar().is_some() {
            own.send(&mut self.shared);
        }
    }

    fn follow_overrides(&mut self, now: Time) {
        if self.revision == self.link.revision || self.policy.sidecar().is_none() {
            return;
        }
        self.revision = self.link.revision;
        let overrides = serde_json::from_str::<Overrides>(&self.shared.get::<String>(OVERRIDES));
        if let Some(policy) = overrides.ok().and_then(|overrides| self.policy.with_overrides(&overrides).ok()) {
            self.policy = Arc::new(policy);
            self.resubmit_queued(now);
        }
    }

    pub(super) fn resubmit_queued(&mut self, now: Time) {
        let (cx, shared, queue) = self.parts(now);
        queue.drain(shared, &cx).into_iter().for_each(|(id, request)| self.resubmit(id, request, now));
    }

    pub(super) fn resubmit(&mut self, id: u64, request: Request, now: Time) {
        let Some(request) = request.under(&self.policy) else {
            let refusal = Refusal::withdrawn(request.caller.key.clone());
            return self.conclude(id, Admission::Refused(request, refusal), now);
        };
        let shadow = self.policy.shadow;
        let (cx, shared, queue) = self.parts(now);
        shared.refresh();
        if let Some(admission) = queue.submit(shared, id, request, shadow, &cx) {
            self.conclude(id, admission, now);
        }
    }
}

pub(super) fn queue_full(request: &Request) -> Refusal {
    Refusal {
        scope: Some(request.class.scope.key.clone()),
        retry_after: Some(request.class.max_wait.min(Span::seconds(5))),
        fallback_allowed: request.may_fall_back(),
        ..Refusal::new(Decision::RejectedLocally, Limiter::QueueFull)
    }
}
