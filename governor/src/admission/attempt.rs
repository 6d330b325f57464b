//! One try at admitting a request: a search, and the taking of what it found.

use super::choice::{Blocked, Choice, Search};
use super::{Amounts, Request, Reservation};
use crate::ledger::{Context, Ledger};
use crate::{Decision, Grant, Limiter, Refusal};

/// What became of a request.
#[derive(Debug)]
pub enum Admission {
    Granted(Request, Reservation, Grant),
    Refused(Request, Refusal),
    /// The leases do not cover it.
    Short(Request),
}

pub(super) enum Attempt {
    Granted(Reservation, Grant),
    Refused(Refusal),
    Short,
    Blocked(Blocked),
}

pub(super) fn attempt(
    ledger: &mut impl Ledger,
    request: &Request,
    line: Option<u64>,
    ahead: Amounts,
    cx: &Context<'_>,
) -> Attempt {
    // A take fails only when another worker has just succeeded, so this ends.
    loop {
        match (Search { ledger, cx, request, line, ahead }).run() {
            Choice::Take(index) => {
                if let Some((reservation, grant)) = Reservation::take(ledger, request, index, line, true, cx) {
                    return Attempt::Granted(reservation, grant);
                }
                ledger.refresh();
            }
            Choice::Short => return Attempt::Short,
            Choice::Never(refusal) => return Attempt::Refused(refusal),
            Choice::Later(blocked) => return Attempt::Blocked(blocked),
        }
    }
}

/// Lets a request through that `refusal` or a wait would have stopped. One that would have been refused takes
/// nothing, so the counts stay what they would be if the policy were enforced.
pub(super) fn wave_through(
    ledger: &mut impl Ledger,
    request: Request,
    refusal: Refusal,
    waits: bool,
    cx: &Context<'_>,
) -> Admission {
    let is_quota = !matches!(refusal.decision, Decision::Paused) && refusal.limiter != Limiter::Context;
    let Some(target) = refusal.target.filter(|_| is_quota && refusal.scope.is_some()) else {
        return Admission::Refused(request, refusal);
    };
    if waits && let Some((reservation, grant)) = Reservation::take(ledger, &request, target, None, false, cx) {
        return Admission::Granted(request, reservation, Grant { queued: true, ..grant });
    }
    Admission::Granted(request, Reservation::default(), Grant { target, shadow: Some(refusal), ..Grant::default() })
}
