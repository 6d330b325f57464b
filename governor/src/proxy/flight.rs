//! A request from the moment that it is admitted until it is settled.

use std::sync::Arc;

use super::{SharedData, Worker};
use crate::admission::{Amounts, Request, Reservation, Scale, Used};
use crate::fleet::{News, Outcome};
use crate::kinds::OutputRule;
use crate::policy::{Scope, Stage, Target};
use crate::{Cause, Decision, Failure, Grant, LimitReport, Meter, Span, Standing, Time, Usage};

#[derive(Debug)]
#[must_use = "a flight holds quota until it is settled"]
pub struct Flight {
    pub request: Request,
    pub grant: Grant,
    pub sent: Time,
    pub(super) reservation: Reservation,
    /// The sidecar admitted it.
    pub(super) was_ticket: bool,
    /// An answer that is filed along with the settlement, which saves a write.
    pub(super) answer: Option<News>,
}

/// How a call ended.
#[derive(Clone, Debug, Default)]
pub struct Ending {
    /// As reported, or as seen.
    pub usage: Usage,
    pub failure: Option<Failure>,
    /// The limit headers of a failure.
    pub limits: Vec<LimitReport>,
    /// The provider never got the request.
    pub unsent: bool,
    /// Another attempt follows, and the caller pays for that one.
    pub retried: bool,
}

impl Flight {
    pub fn target(&self) -> Option<&Target> {
        self.request.target(self.grant.target)
    }

    /// Which of its account's keys to send, by its place.
    pub fn key(&self) -> usize {
        self.reservation.key
    }

    pub fn waited(&self) -> Span {
        self.sent - self.request.arrived
    }

    /// The word for its reply's `x-sluice-decision`.
    pub fn decision(&self) -> Decision {
        match () {
            () if self.target().is_some_and(|target| target.stage == Stage::Fallback) => Decision::Fallback,
            () if self.grant.standing == Standing::Borrowed => Decision::Borrowed,
            () if self.grant.queued => Decision::Queued,
            () => Decision::Admitted,
        }
    }

    fn used(&self, target: &Target, ending: &Ending) -> Used {
        let amounts = |scale: Scale, requests: u64| match ending.usage == Usage::default() {
            true => Amounts { requests, ..Amounts::default() },
            false => scale.settled(&self.request.demand, target, &ending.usage),
        };
        Used {
            plain: if ending.retried { Amounts::default() } else { amounts(Scale::plain(target), 1) },
            provider: amounts(Scale::provider(target), u64::from(!ending.unsent)),
            gradual: target.model.counting.output == OutputRule::AsGenerated,
        }
    }

    /// A 429 cools one model, but the ramp that must warm up afterwards is its account's.
    fn throttled(&self, target: &Target, ending: &Ending) -> Option<(Arc<Scope>, News)> {
        let (account, cause) = (&target.model.account.scope, ending.failure.as_ref()?.cause);
        let is_limit = matches!(cause, Cause::MinuteLimit | Cause::DailyLimit) && !self.request.demand.count_only;
        let news = News { key: account.key.clone(), sent: self.sent, outcome: Outcome::Throttled, limits: Vec::new() };
        (is_limit && account.limits.iter().any(|limit| limit.ramp.is_some())).then(|| (account.clone(), news))
    }

    /// The scope that a failure bears on, and what to tell it.
    fn blame<'a>(&self, target: &'a Target, failure: &Failure) -> Option<(&'a Arc<Scope>, Outcome)> {
        let account = &target.model.account;
        let failed = Outcome::Failed { cause: failure.cause, wait: failure.wait };
        match failure.cause {
            Cause::BadKey => {
                Some((&account.scope, account.keys.get(self.key()).cloned().map_or(failed, Outcome::KeyRefused)))
            }
            // Counting has limits of its own, and never probes.
            _ if self.request.demand.count_only => None,
            Cause::NoCredit | Cause::Unreachable => Some((&account.scope, failed)),
            Cause::ModelGone if target.shares_bucket() => None,
            Cause::BadRequest => None,
            _ => Some((&target.scope, failed)),
        }
    }
}

impl<S: SharedData> Worker<S> {
    /// The provider has begun a good reply, with these limit headers. `ends_soon` if it is not a stream.
    pub fn answered(&mut self, flight: &mut Flight, limits: Vec<LimitReport>, ends_soon: bool, now: Time) {
        let Some(target) = flight.target().filter(|_| !flight.request.demand.count_only) else { return };
        let outcome = Outcome::Answered(now - flight.sent);
        let news = News { key: target.scope.key.clone(), sent: flight.sent, outcome, limits };
        if flight.grant.probe {
            let account = &target.model.account.scope;
            self.hear(account, News { key: account.key.clone(), limits: Vec::new(), ..news.clone() }, now);
            self.hear(&target.scope, news, now);
            self.outbox.urgent = true;
        } else if ends_soon && flight.grant.shadow.is_none() {
            flight.answer = Some(news);
        } else {
            self.hear(&target.scope, news, now);
        }
    }

    fn hear(&mut self, scope: &Scope, news: News, now: Time) {
        self.amend(scope, now, |record, cx| record.hear(scope, &news, cx));
        self.outbox.tell(news);
    }

    /// Gives back what was held, charges what was used, and cools what failed.
    pub fn settle(&mut self, flight: Flight, ending: &Ending, now: Time) -> Request {
        let Some(target) = flight.target() else { return flight.request };
        let used = flight.used(target, ending);
        if flight.grant.queued {
            self.correct_debits(&flight, &used, now);
        }
        let blamed = ending.failure.as_ref().and_then(|failure| {
            let (scope, outcome) = flight.blame(target, failure)?;
            // A limit that an error names comes first: it is the one that was hit.
            let is_models = scope.key == target.scope.key;
            let limits = failure.limit.iter().chain(&ending.limits).filter(|_| is_models).copied().collect();
            Some((scope.clone(), News { key: scope.key.clone(), sent: flight.sent, outcome, limits }))
        });
        let throttled = flight.throttled(target, ending);
        // Where slots are too few to lease, the next request waits until the sidecar hears that this one is free.
        let mut taken = flight.reservation.parts().flat_map(|(_, taken)| taken);
        self.outbox.urgent |= flight.was_ticket && taken.any(|taken| taken.id.meter == Meter::Concurrency);
        drop(taken);
        let Flight { request, reservation, answer, .. } = flight;
        self.settle_with_batch(reservation, used, answer, now);
        for (scope, news) in blamed.into_iter().chain(throttled) {
            self.hear(&scope, news, now);
            self.outbox.urgent = true;
        }
        request
    }
}
