//! Sluice's own error replies, in the envelope of the API that was called.

use std::collections::BTreeMap;

use proxy_wasm::types::MapType;
use serde::Serialize;
use sluice_dialects::Header;
use sluice_governor::admission::Request;
use sluice_governor::policy::{Period, Target};
use sluice_governor::proxy::Flight;
use sluice_governor::{Cause, Decision, Failure, Limiter, Refusal, Span};

use crate::exchange::{Exchange, Stage};
use crate::gateway::Filter;
use crate::headers::{self, pair};
use crate::host;

/// Some SDKs sleep through any `retry-after`, and others ignore a long one. Beyond this they are told not to retry.
const WORTH_RETRYING: Span = Span::seconds(62);

/// A request that is turned down before any question of quota.
pub struct Invalid {
    pub status: u16,
    pub code: &'static str,
    pub message: String,
}

impl Invalid {
    pub fn new(status: u16, code: &'static str, message: impl Into<String>) -> Invalid {
        Invalid { status, code, message: message.into() }
    }

    fn body(&self, exchange: &Exchange, trace_id: &str) -> Vec<u8> {
        exchange.envelope.error(self.status, self.code, &self.message, &BTreeMap::from([("trace_id", trace_id)]))
    }
}

fn final_headers(trace_id: &str) -> [Header<'_>; 2] {
    [pair("x-should-retry", "false"), pair("x-sluice-trace-id", trace_id)]
}

/// The fields that join the error object of a refusal.
#[derive(Serialize)]
struct Explanation<'a> {
    limiter: String,
    scope: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope_labels: Option<&'a BTreeMap<String, String>>,
    provider: Option<&'a str>,
    model_profile: &'a str,
    provider_model: Option<&'a str>,
    retry_after_ms: Option<u64>,
    tenant_id: &'a str,
    api_key_id: Option<&'a str>,
    request_class: &'a str,
    estimated_input_tokens: u64,
    estimated_output_tokens: u64,
    gateway_decision: Decision,
    fallback_allowed: bool,
    trace_id: &'a str,
}

pub fn reply_json(status: u16, details: &str, more: &[Header<'_>], body: &[u8]) {
    let headers = [&[pair("content-type", "application/json")], more].concat();
    host::reply(status, details, &headers::encode(&headers), body);
}

/// The level of the scope that ran out.
fn level(refusal: &Refusal) -> Option<&str> {
    refusal.scope.as_ref()?.split(['/', '#']).next()
}

fn status_and_code(limiter: Limiter) -> (u16, &'static str) {
    match limiter {
        Limiter::Api | Limiter::Capability => (400, "no_suitable_target"),
        Limiter::Region | Limiter::Price | Limiter::StoredState => (403, "no_permitted_target"),
        Limiter::Cooldown(Cause::ModelGone) => (404, "model_not_found"),
        Limiter::Cooldown(Cause::BadKey | Cause::NoCredit) | Limiter::Tried => (502, "provider_unavailable"),
        Limiter::Sidecar => (503, "quota_service_unavailable"),
        _ => (429, "rate_limit_exceeded"),
    }
}

/// One sentence on why. It names no provider and no other tenant.
pub fn explain(refusal: &Refusal) -> String {
    let whose = match level(refusal) {
        Some("model" | "account") => "the provider's".into(),
        Some("user") => "this end user's".into(),
        level => format!("the {}'s", level.unwrap_or("policy")),
    };
    let limit = refusal.limiter.name();
    let reason = match (refusal.decision, refusal.limiter) {
        (Decision::TooLarge, Limiter::Context) => "the request does not fit the model's context window".into(),
        (Decision::TooLarge, _) => format!("the request alone is larger than {whose} {limit} limit"),
        (_, Limiter::Limit(_)) => format!("{whose} {limit} limit is used up"),
        (_, Limiter::Reserved(_)) => format!("what is left of {whose} {limit} limit is kept for guaranteed traffic"),
        (_, Limiter::Ramp(_)) => format!("traffic is growing faster than {whose} ramp allows"),
        (_, Limiter::Cooldown(cause)) => explain_cause(cause).into(),
        (_, Limiter::QueueFull) => "the queue of this request's class is full".into(),
        (_, Limiter::Paused) => format!("an operator has paused {whose} traffic"),
        (_, Limiter::Sidecar) => "the quota sidecar cannot be reached".into(),
        (_, Limiter::Api) => "no target of this model speaks the API that was called".into(),
        (_, Limiter::Region) => "no target of this model is in the tenant's regions".into(),
        (_, Limiter::Capability | Limiter::Context) => "no target of this model can do what the request needs".into(),
        (_, Limiter::Price) => "a USD limit applies, and no target of this model has a price".into(),
        (_, Limiter::StoredState) => "no target of this model is where the request's stored state is".into(),
        (_, Limiter::Tried) => "every target of this model has failed".into(),
    };
    match refusal.retry_after {
        Some(wait) if wait > Span::HOUR => format!("{reason}; retry in {:.1}h", wait.per(Span::HOUR)),
        Some(wait) => format!("{reason}; retry in {:.1}s", wait.per(Span::SECOND)),
        None => reason,
    }
}

pub fn explain_cause(cause: Cause) -> &'static str {
    match cause {
        Cause::MinuteLimit => "the provider is rate limiting",
        Cause::DailyLimit => "the provider's daily limit is used up",
        Cause::NoCredit => "the provider account is out of credit; tell the gateway's operator",
        Cause::BadKey => "the provider refused the gateway's key; tell the gateway's operator",
        Cause::ModelGone => "the provider does not serve this model",
        Cause::Overloaded => "the provider is overloaded",
        Cause::Unreachable => "the provider cannot be reached",
        Cause::TooLarge => "the request is larger than the provider accepts",
        Cause::BadRequest => "the provider did not complete the request",
    }
}

/// The tokens that were expected of a request on a target: input and output.
pub fn estimates(request: &Request, target: Option<&Target>) -> (u64, u64) {
    let target = target.or(request.profile.targets.first());
    target.map_or((0, 0), |target| (request.demand.input(target).tokens, request.demand.output.likely(target)))
}

impl Filter<'_> {
    pub fn reject(&mut self, exchange: &mut Exchange, invalid: &Invalid) {
        exchange.stage = Stage::Over;
        let trace_id = exchange.trail.trace_id();
        let body = invalid.body(exchange, &trace_id);
        reply_json(invalid.status, &format!("sluice_{}", invalid.code), &final_headers(&trace_id), &body);
        self.log_invalid(&trace_id, invalid);
    }

    /// One read can take a body past Envoy's buffer. Envoy's bare 413 then wins over any reply of the filter's, so it
    /// is rewritten as it passes.
    pub fn explain_overflow(&mut self, exchange: &mut Exchange) {
        let most = self.policy().max_body;
        let message = format!("the body is larger than the limit of {most} bytes, or than Envoy's buffer");
        let invalid = Invalid::new(413, "request_too_large", message);
        let trace_id = exchange.trail.trace_id();
        let body = invalid.body(exchange, &trace_id);
        let length = body.len().to_string();
        let framing =
            [pair(":status", "413"), pair("content-type", "application/json"), pair("content-length", &length)];
        host::set_pairs(
            MapType::HttpResponseHeaders,
            &headers::encode(&[&framing[..], &final_headers(&trace_id)].concat()),
        );
        if matches!(exchange.stage, Stage::Unread | Stage::Reading(_)) {
            self.log_invalid(&trace_id, &invalid);
        }
        exchange.stage = Stage::Replacing(body);
    }

    pub fn refuse(&mut self, exchange: &mut Exchange, request: &Request, refusal: &Refusal) {
        exchange.stage = Stage::Over;
        let mut refusal = refusal.clone();
        let (status, code) = status_and_code(refusal.limiter);
        if exchange.trail.was_rate_limited && status == 429 {
            refusal.decision = Decision::AdmittedThenProviderRejected;
        }
        let message = explain(&refusal);
        self.send_refusal(exchange, request, &refusal, (status, code, &message), &[]);
        self.close_refused(exchange, request, &refusal, message);
    }

    /// Stands in for a provider's error, whose text may quote a key or name an account.
    pub fn reply_for_provider(
        &self,
        exchange: &Exchange,
        flight: &Flight,
        status: u16,
        failure: &Failure,
        more: &[Header<'_>],
    ) {
        let (now, target) = (self.now(), flight.target());
        let day_ends = || Some(target?.scope.calendar.end_of(Period::Day, now)? - now);
        let retry_after = match failure.cause {
            Cause::MinuteLimit => failure.wait.or(Some(Span::seconds(90))),
            Cause::DailyLimit => failure.wait.or_else(day_ends).or(Some(Span::minutes(2))),
            Cause::Overloaded | Cause::Unreachable => failure.wait.or(Some(Span::SECOND)),
            _ => None,
        };
        let named =
            failure.limit.map(|it| sluice_governor::policy::GaugeId { meter: it.meter, period: Period::of(it.window) });
        let refusal = Refusal {
            decision: Decision::AdmittedThenProviderRejected,
            limiter: named.map_or(Limiter::Cooldown(failure.cause), Limiter::Limit),
            scope: target.map(|target| target.scope.key.clone()),
            target: Some(flight.grant.target),
            retry_after,
            fallback_allowed: flight.request.may_fall_back(),
        };
        let (status, code) = match (failure.cause, status) {
            (Cause::BadKey | Cause::NoCredit, _) => (502, "provider_unavailable"),
            (_, 429) => (429, "rate_limit_exceeded"),
            (_, 504) => (504, "provider_timeout"),
            _ => (502, "provider_unavailable"),
        };
        self.send_refusal(exchange, &flight.request, &refusal, (status, code, explain_cause(failure.cause)), more);
    }

    fn send_refusal(
        &self,
        exchange: &Exchange,
        request: &Request,
        refusal: &Refusal,
        (status, code, message): (u16, &str, &str),
        more: &[Header<'_>],
    ) {
        let target = refusal.target.and_then(|index| request.target(index));
        let shown = target.filter(|_| self.policy().reveal_targets);
        let (estimated_input_tokens, estimated_output_tokens) = estimates(request, target);
        let trace_id = exchange.trail.trace_id();
        let retry_after_ms = refusal.retry_after.map(|wait| wait.0.max(1));
        let explanation = Explanation {
            limiter: refusal.limiter.name(),
            scope: level(refusal),
            scope_labels: shown.map(|target| &target.model.account.labels).filter(|labels| !labels.is_empty()),
            provider: shown.map(|target| &*target.model.account.provider),
            model_profile: &request.profile.name,
            provider_model: shown.map(|target| &*target.name),
            retry_after_ms,
            tenant_id: &request.caller.tenant.name,
            api_key_id: request.caller.key_id.as_deref(),
            request_class: &request.class.name,
            estimated_input_tokens,
            estimated_output_tokens,
            gateway_decision: refusal.decision,
            fallback_allowed: refusal.fallback_allowed,
            trace_id: &trace_id,
        };
        let waits = retry_after_ms.map(|millis| (millis.div_ceil(1000).to_string(), millis.to_string()));
        let mut list = headers::List::from(more);
        list.extend([pair("x-sluice-decision", refusal.decision.name()), pair("x-sluice-trace-id", &trace_id)]);
        list.extend(
            waits.iter().flat_map(|(seconds, millis)| [pair("retry-after", seconds), pair("retry-after-ms", millis)]),
        );
        if refusal.retry_after.is_none_or(|wait| wait > WORTH_RETRYING) {
            list.push(pair("x-should-retry", "false"));
        }
        let body = exchange.envelope.error(status, code, message, &explanation);
        reply_json(status, &format!("sluice_{}", refusal.decision.name()), &list, &body);
    }
}
