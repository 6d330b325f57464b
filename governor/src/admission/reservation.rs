//! Taking from every scope of a request or from none, and giving back.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Amounts, Request};
use crate::ledger::{Allowance, Context, Fit, Holder, Ledger, Record, Step, Taken, Want};
use crate::policy::{Level, Scope};
use crate::{Grant, Meter, Remaining, Standing, Time};

/// What a request has taken. It must be settled, once.
#[derive(Debug, Default)]
#[must_use]
pub struct Reservation {
    pub sent: Time,
    holder: Holder,
    parts: Vec<(Arc<Scope>, SmallVec<Taken, 3>)>,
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

/// What one scope gave to a request.
struct Part {
    taken: SmallVec<Taken, 3>,
    standing: Standing,
    probe: bool,
    key: Option<usize>,
    requests_left: Option<Remaining>,
    tokens_left: Option<Remaining>,
}

impl Part {
    fn add_to(&self, grant: &mut Grant) {
        let tighter = |known: Option<Remaining>, new| known.into_iter().chain(new).min_by_key(|left| left.remaining);
        grant.standing = grant.standing.max(self.standing);
        grant.probe |= self.probe;
        grant.requests_left = tighter(grant.requests_left, self.requests_left);
        grant.tokens_left = tighter(grant.tokens_left, self.tokens_left);
    }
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
        let key = (request.demand.seed % target.model.account.keys.len().max(1) as u64) as usize;
        let mut reservation = Reservation { sent: cx.now, holder: request.holder, parts: Vec::new(), key };
        let mut grant = Grant { target: index, ..Grant::default() };
        for scope in request.scopes(target) {
            let want = request.want(scope, target, &costs, line);
            let part = ledger.apply(&scope.key, |record| {
                record.tidy(scope, cx);
                let standing = match record.assess(scope, &want, cx) {
                    Fit::Now(room) if !record.gauges.is_empty() => room.standing,
                    Fit::Later(_) | Fit::Short | Fit::Never(_) if checked => return Step::Keep(None),
                    _ => Standing::Unshared,
                };
                let part = reservation.take_part(record, scope, &want, standing, cx);
                Step::of(part.probe || !part.taken.is_empty(), Some(part))
            });
            let Some(part) = part else {
                reservation.cancel(ledger, cx);
                return None;
            };
            part.add_to(&mut grant);
            reservation.key = part.key.unwrap_or(reservation.key);
            reservation.parts.push((scope.clone(), part.taken));
        }
        Some((reservation, grant))
    }

    fn take_part(
        &self,
        record: &mut Record,
        scope: &Scope,
        want: &Want<'_>,
        standing: Standing,
        cx: &Context<'_>,
    ) -> Part {
        let taken = record.take(scope, want, self.holder, cx);
        let left = |meter| scope.level.is_callers().then(|| record.remaining(scope, meter, cx))?;
        Part {
            taken,
            standing,
            requests_left: left(Meter::Requests),
            tokens_left: left(Meter::Tokens),
            key: record.health.usable_key(want.keys, self.key, cx.now),
            // Under a lease the sidecar picks the probe.
            probe: cx.allowance != Allowance::Leased && record.health.send(cx.now),
        }
    }

    /// The scopes from which it took anything, with what it took.
    pub fn parts(&self) -> impl Iterator<Item = (&Arc<Scope>, &[Taken])> {
        self.parts.iter().filter(|(_, taken)| !taken.is_empty()).map(|(scope, taken)| (scope, taken.as_slice()))
    }

    pub fn cancel(self, ledger: &mut impl Ledger, cx: &Context<'_>) {
        Reservation::settle(&[(self, Used::default())], ledger, cx, |_, _| false);
    }

    /// Gives back what was held and charges what was used, in one write to each record. `also` is applied to the
    /// record of each model in the same write, and says whether it changed anything.
    pub fn settle(
        calls: &[(Reservation, Used)],
        ledger: &mut impl Ledger,
        cx: &Context<'_>,
        also: impl Fn(&Scope, &mut Record) -> bool,
    ) {
        let mut parts: SmallVec<_, 8> = calls
            .iter()
            .flat_map(|call| call.0.parts.iter().map(move |(scope, taken)| (scope, taken, call)))
            .filter(|(scope, taken, _)| !taken.is_empty() || scope.level == Level::Model)
            .collect();
        while let Some(&(scope, ..)) = parts.first() {
            ledger.apply(&scope.key, |record| {
                record.tidy(scope, cx);
                let mut is_changed = scope.level == Level::Model && also(scope, record);
                for (_, taken, (call, used)) in parts.iter().filter(|(other, ..)| other.key == scope.key) {
                    let (amounts, gradual) = match scope.level.is_provider() {
                        true => (&used.provider, used.gradual),
                        false => (&used.plain, false),
                    };
                    record.settle(scope, taken, call.holder, amounts, (call.sent, gradual), cx.now);
                    is_changed |= !taken.is_empty();
                }
                Step::of(is_changed, ())
            });
            parts.retain(|(other, ..)| other.key != scope.key);
        }
    }
}
