//! Taking from every scope of a request or from none, and giving back.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Amounts, Request};
use crate::ledger::{Allowance, Context, Fit, Holder, Ledger, Record, Step, Taken};
use crate::policy::{Level, Scope};
use crate::{Grant, Meter, Remaining, Standing, Time};

/// What a request has taken. It must be settled, once.
#[derive(Debug, Default)]
#[must_use]
pub struct Reservation {
    pub sent: Time,
    holder: Holder,
    parts: Vec<(Arc<Scope>, SmallVec<[Taken; 3]>)>,
    /// Which of the account's keys to send, by its place.
    pub key: usize,
}

/// What a call came to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Used {
    /// As the caller's own limits count it, and as the provider's do.
    pub plain: Amounts,
    pub provider: Amounts,
    /// The provider counted its output while it ran.
    pub gradual: bool,
}

fn tighter(known: Option<Remaining>, new: Option<Remaining>) -> Option<Remaining> {
    known.into_iter().chain(new).min_by_key(|left| left.remaining)
}

impl Reservation {
    /// Takes for `request` on the target at `index`, scope by scope. If `checked` and some scope has no room after
    /// all, what was taken is given back.
    pub fn take(
        ledger: &mut impl Ledger,
        request: &Request,
        index: u32,
        line: Option<u64>,
        checked: bool,
        cx: &Context<'_>,
    ) -> Option<(Reservation, Grant)> {
        let target = request.target(index)?;
        let costs = request.costs(target);
        let keys = target.model.account.keys.len().max(1);
        let first_key = (request.demand.seed % keys as u64) as usize;
        let mut reservation = Reservation { sent: cx.now, holder: request.holder, parts: Vec::new(), key: first_key };
        let mut grant = Grant { target: index, ..Grant::default() };
        for scope in request.scopes(target) {
            let want = request.want(scope, target, &costs, line);
            let took = ledger.apply(&scope.key, |record| {
                record.tidy(scope, cx);
                let standing = match record.assess(scope, &want, cx) {
                    Fit::Now(room) => room.standing,
                    _ if checked => return Step::Keep(None),
                    _ => Standing::Unshared,
                };
                let probe = cx.allowance != Allowance::Leased && record.health.send(cx.now);
                let is_usable =
                    |key: &usize| want.keys.get(*key).is_some_and(|it| !record.health.is_benched(it, cx.now));
                let key = (first_key..keys).chain(0..first_key).find(is_usable);
                let taken = record.take(scope, &want, request.holder, cx);
                let is_callers = !matches!(
                    scope.level,
                    Level::Organization | Level::Class | Level::Profile | Level::Model | Level::Account
                );
                let left = [Meter::Requests, Meter::Tokens]
                    .map(|meter| is_callers.then(|| record.remaining(scope, meter, cx))?);
                let standing = if taken.is_empty() { Standing::Unshared } else { standing };
                let changed = probe || !taken.is_empty();
                let result = Some((taken, standing, probe, key, left));
                if changed { Step::Write(result) } else { Step::Keep(result) }
            });
            let Some((taken, standing, probe, key, [requests, tokens])) = took else {
                reservation.settle(ledger, &Used::default(), cx, |_, _| false);
                return None;
            };
            reservation.parts.push((scope.clone(), taken));
            reservation.key = key.unwrap_or(reservation.key);
            grant.standing = grant.standing.max(standing);
            grant.probe |= probe;
            grant.requests_left = tighter(grant.requests_left, requests);
            grant.tokens_left = tighter(grant.tokens_left, tokens);
        }
        Some((reservation, grant))
    }

    /// The scopes from which it took anything, with what it took.
    pub fn parts(&self) -> impl Iterator<Item = (&Arc<Scope>, &[Taken])> {
        self.parts.iter().filter(|(_, taken)| !taken.is_empty()).map(|(scope, taken)| (scope, taken.as_slice()))
    }

    /// Gives back what was held and charges what was used. `also` is applied to each of the provider's records in
    /// the same write, and says whether it changed anything.
    pub fn settle(
        self,
        ledger: &mut impl Ledger,
        used: &Used,
        cx: &Context<'_>,
        also: impl Fn(&Scope, &mut Record) -> bool,
    ) {
        for (scope, taken) in
            self.parts.iter().filter(|(scope, taken)| !taken.is_empty() || scope.level == Level::Model)
        {
            let (amounts, gradual) = match scope.level.is_provider() {
                true => (&used.provider, used.gradual),
                false => (&used.plain, false),
            };
            ledger.apply(&scope.key, |record| {
                record.tidy(scope, cx);
                let heard = scope.level == Level::Model && also(scope, record);
                record.settle(scope, taken, self.holder, amounts, (self.sent, gradual), cx.now);
                if heard || !taken.is_empty() { Step::Write(()) } else { Step::Keep(()) }
            });
        }
    }
}
