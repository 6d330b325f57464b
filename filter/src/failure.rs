//! A call that fails before its caller has seen any of the reply: whom to blame, and whether to try again.

use proxy_wasm::types::{Action, BufferType};
use sluice_dialects::{Header, MAX_ERROR_BYTES, classify, limit_reports};
use sluice_governor::policy::Target;
use sluice_governor::proxy::{Ending, Flight};
use sluice_governor::wiring::RETRY_HEADER;
use sluice_governor::{Cause, Decision, Failure, Usage};

use crate::books::End;
use crate::credentials::is_inner_hop;
use crate::exchange::{Exchange, Reply, Sent, Stage};
use crate::gateway::Filter;
use crate::headers::pair;
use crate::host;
use crate::response::code_details;

/// What Envoy says of its own replies to a request that never left.
const UNSENT: [&str; 6] = [
    "connection_failure",
    "connection_timeout",
    "no_healthy_upstream",
    "cluster_not_found",
    "overflow",
    "route_not_found",
];

/// A call that failed before the caller saw any of its reply.
struct Failed<'a> {
    status: u16,
    ending: Ending,
    /// The provider's own reply, if it is fit to be passed on.
    headers: Option<&'a [Header<'a>]>,
}

impl Filter<'_> {
    pub fn on_error(&mut self, exchange: &mut Exchange) -> Action {
        let Stage::Sent(mut sent) = exchange.take_stage() else { return Action::Continue };
        let reply = std::mem::replace(&mut sent.reply, Reply::Awaited);
        let (Reply::Held { status, headers, buffered }, Some(target)) = (reply, sent.flight.target()) else {
            self.give_back(sent.flight);
            return Action::Continue;
        };
        let list = headers.list();
        let details = code_details();
        let failed = if details == "via_upstream" {
            let account = &target.model.account;
            let body = error_body(buffered);
            let quotes_key = self.core.secrets.keys(account).iter().any(|key| {
                let texts = list.iter().map(|(_, value)| *value).chain([body.as_slice()]);
                key.len() >= 8 && texts.into_iter().any(|text| memchr::memmem::find(text, key.as_bytes()).is_some())
            });
            // A redirect would send the caller, with its own key, to wherever the provider says.
            let is_fit = status >= 400 && !quotes_key;
            let ending = self.rejected(target, status, &list, &body);
            Failed { status, ending, headers: is_fit.then_some(&list) }
        } else if status >= 500 || details.contains("route_not_found") {
            let unsent = UNSENT.iter().any(|word| details.contains(word));
            log::warn!("{} of account {} cannot be reached: {details}", target.label, target.model.account.name);
            Failed { status, ending: unanswered(&sent, target, unsent), headers: None }
        } else {
            // A later filter has refused it.
            let ending = Ending { failure: Some(Cause::BadRequest.into()), unsent: true, ..Ending::default() };
            Failed { status, ending, headers: Some(&list) }
        };
        self.fail(exchange, sent, failed)
    }

    /// The caller left, or the provider broke off, in the middle of an error. It counts for what has come of it.
    pub fn on_error_cut_short(&mut self, exchange: &mut Exchange) {
        let Stage::Sent(sent) = exchange.take_stage() else { return };
        let (Reply::Held { status, headers, buffered }, Some(target)) = (&sent.reply, sent.flight.target()) else {
            return self.give_back(sent.flight);
        };
        let ending = self.rejected(target, *status, &headers.list(), &error_body(*buffered));
        let end =
            End { ending, decision: Decision::AdmittedThenProviderRejected, status: Some(*status), reported: None };
        self.close(exchange, sent, end);
    }

    /// A call that the provider answered with an error. It used nothing.
    fn rejected(&self, target: &Target, status: u16, headers: &[Header<'_>], body: &[u8]) -> Ending {
        let kind = target.model.account.kind;
        let failure = Some(classify(kind, status, headers, body, self.now()));
        Ending { failure, limits: limit_reports(kind, headers), ..Ending::default() }
    }

    /// Settles a failed call, and has the outer hop try again if another target might do better.
    fn fail(&mut self, exchange: &mut Exchange, sent: Sent, mut failed: Failed<'_>) -> Action {
        let failure = failed.ending.failure.clone().unwrap_or(Cause::Unreachable.into());
        exchange.trail.was_rate_limited |= failed.status == 429;
        failed.ending.retried = self.plan_retry(exchange, &sent.flight, &failure);
        let retry = [pair(RETRY_HEADER, "1")];
        let retry = if failed.ending.retried { retry.as_slice() } else { &[] };
        let hides_text = failed.status == 429 || matches!(failure.cause, Cause::BadKey | Cause::NoCredit);
        let action = match failed.headers.filter(|_| !hides_text) {
            Some(provided) => {
                let trace_id = exchange.trail.trace_id();
                let more = [retry, &[pair("x-sluice-trace-id", &trace_id)]].concat();
                self.pass_headers(exchange.envelope, &sent.flight, provided, true, &more);
                Action::Continue
            }
            None => {
                self.reply_for_provider(exchange, &sent.flight, failed.status, &failure, retry);
                Action::Pause
            }
        };
        let decision =
            if failed.ending.retried { Decision::FailedOver } else { Decision::AdmittedThenProviderRejected };
        self.close(
            exchange,
            sent,
            End { ending: failed.ending, decision, status: Some(failed.status), reported: None },
        );
        action
    }

    fn plan_retry(&mut self, exchange: &mut Exchange, flight: &Flight, failure: &Failure) -> bool {
        let (trail, policy, now) = (&mut exchange.trail, self.policy(), self.now());
        let Some(target) = flight.target() else { return false };
        let has_time = now < flight.request.deadline + policy.failover_timeout && trail.attempt < policy.max_attempts;
        let can_retry = policy.failover && trail.hop_id.is_some() && is_inner_hop();
        if !can_retry || !has_time || failure.cause == Cause::BadRequest {
            return false;
        }
        // The account's next key is another route to the same target.
        let has_other_key = failure.cause == Cause::BadKey && target.model.account.keys.len() > 1;
        let mut next = flight.request.clone();
        if !has_other_key {
            trail.failed.push(target.scope.key.clone());
            let same_route = (0..).zip(&next.profile.targets).filter(|(_, other)| other.scope.key == target.scope.key);
            next.demand.tried.extend(same_route.map(|(index, _)| index));
        }
        let retries = next.has_target();
        if retries {
            self.vm.trails.leave(trail, now);
        }
        retries
    }

    /// Ends a call whose provider has been silent too long, or whose stream has run too long.
    pub fn check_time(&mut self, exchange: &mut Exchange) {
        let Stage::Sent(sent) = &exchange.stage else { return };
        let is_silent = self.now() - sent.heard_at > self.policy().idle_timeout;
        if !(is_silent || self.now() > sent.ends_by) || !host::enter(exchange.id) {
            return;
        }
        if matches!(sent.reply, Reply::Passing { .. }) {
            self.finish(exchange, false);
            return host::reset_response();
        }
        let Some(mut ending) = sent.flight.target().map(|target| unanswered(sent, target, false)) else { return };
        if !is_silent {
            // The limit is the policy's own, and says nothing of the provider's health.
            ending.failure = Some(Cause::BadRequest.into());
        }
        if let Stage::Sent(sent) = exchange.take_stage() {
            self.fail(exchange, sent, Failed { status: 504, ending, headers: None });
        }
    }
}

fn error_body(buffered: usize) -> Vec<u8> {
    host::buffer(BufferType::HttpResponseBody, buffered.min(MAX_ERROR_BYTES))
}

/// A call that got no reply. Unless it never left, the provider may have counted its input.
fn unanswered(sent: &Sent, target: &Target, unsent: bool) -> Ending {
    let input = if unsent { 0 } else { sent.flight.request.demand.input(target).tokens };
    let usage = Usage { input, ..Usage::default() };
    Ending { usage, failure: Some(Cause::Unreachable.into()), unsent, ..Ending::default() }
}
