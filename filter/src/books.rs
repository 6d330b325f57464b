//! What is recorded when a request ends: its settlement, its row in the tally, and its line in the access log.

use std::collections::BTreeMap;

use serde::Serialize;
use sluice_dialects::Reported;
use sluice_governor::admission::Request;
use sluice_governor::policy::{Level, Stage, Target};
use sluice_governor::proxy::{Ending, Flight};
use sluice_governor::usage::{Labels, Note, RolloutSample, Totals};
use sluice_governor::wiring::LOG_PROPERTY;
use sluice_governor::{Cause, Decision, Failure, Refusal, Span, Standing, Usage};

use crate::exchange::{Exchange, Sent};
use crate::gateway::Filter;
use crate::host;
use crate::refusal::{Invalid, estimates, explain, explain_cause};

/// How a call that was sent has ended.
pub struct End {
    pub ending: Ending,
    pub decision: Decision,
    /// The provider's, if it was an error.
    pub status: Option<u16>,
    /// The provider's own final figure.
    pub reported: Option<Reported>,
}

/// The access log's object. It holds no text of a prompt, and no secret.
#[derive(Serialize)]
struct Line<'a> {
    trace_id: String,
    tenant: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    team: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_id: Option<&'a str>,
    class: &'a str,
    profile: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    provider_scope: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope_labels: Option<&'a BTreeMap<String, String>>,
    decision: &'a str,
    standing: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    shadow: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    limiter: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limited_scope: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
    wait_ms: u64,
    attempts: u32,
    estimated_input_tokens: u64,
    estimated_output_tokens: u64,
    input_tokens: u64,
    output_tokens: u64,
    cache_read_tokens: u64,
    cache_write_tokens: u64,
    /// What was charged beyond the figures above, which are the ones in the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    passes: Option<Usage>,
}

/// One request's part of the tally.
struct Row<'a> {
    request: &'a Request,
    target: Option<&'a Target>,
    labels: Labels,
    totals: Totals,
    /// The part of the totals that the reply's own figures leave out.
    passes: Usage,
}

impl<'a> Row<'a> {
    fn new(request: &'a Request, target: Option<&'a Target>, decision: Decision, waited: Span) -> Row<'a> {
        let (caller, account) = (&request.caller, target.map(|target| &target.model.account));
        let labels = Labels {
            tenant: caller.tenant.name.clone(),
            team: caller.team.as_ref().map(|(name, _)| name.clone()),
            key_id: caller.key_id.clone(),
            class: request.class.name.clone(),
            profile: request.profile.label.clone(),
            provider: account.map(|account| account.provider.clone()),
            account: account.map(|account| account.name.clone()),
            model: target.map(|target| target.model.listed_as.clone()),
            decision,
            standing: Standing::Unshared,
            shadow: false,
            limiter: None,
            scope: None,
            cause: None,
        };
        let (estimated_input_tokens, estimated_output_tokens) = estimates(request, target);
        let totals = Totals {
            requests: 1,
            wait_ms: waited.0,
            estimated_input_tokens,
            estimated_output_tokens,
            ..Totals::default()
        };
        Row { request, target, labels, totals, passes: Usage::default() }
    }

    fn refused(&mut self, refusal: &Refusal) {
        self.labels.decision = refusal.decision;
        self.labels.limiter = Some(refusal.limiter.name().into());
        // What follows a `#` is named by traffic, and would make the labels unbounded.
        self.labels.scope = refusal.scope.as_ref().and_then(|key| key.split('#').next()).map(Into::into);
        self.waits(refusal.retry_after);
    }

    fn waits(&mut self, retry_after: Option<Span>) {
        (self.totals.retry_afters, self.totals.retry_after_ms) = retry_after.map_or((0, 0), |wait| (1, wait.0));
    }

    fn note(&self, exchange: &Exchange, message: String) -> Note {
        Note {
            trace_id: exchange.trail.trace_id(),
            labels: self.labels.clone(),
            message,
            retry_after: (self.totals.retry_afters > 0).then_some(Span(self.totals.retry_after_ms)),
            waited: Span(self.totals.wait_ms),
            estimated_input_tokens: self.totals.estimated_input_tokens,
            estimated_output_tokens: self.totals.estimated_output_tokens,
            fallback_allowed: self.request.may_fall_back(),
        }
    }

    fn line(&self, exchange: &Exchange, decision: &'static str) -> Line<'_> {
        let (labels, totals) = (&self.labels, &self.totals);
        Line {
            trace_id: exchange.trail.trace_id(),
            tenant: &labels.tenant,
            team: labels.team.as_deref(),
            key_id: labels.key_id.as_deref(),
            class: &labels.class,
            profile: &self.request.profile.name,
            provider_scope: self.target.map(|target| &*target.scope.key),
            scope_labels: self.target.map(|target| &target.model.account.labels).filter(|labels| !labels.is_empty()),
            decision,
            standing: labels.standing.name(),
            shadow: labels.shadow,
            limiter: labels.limiter.as_deref(),
            limited_scope: labels.scope.as_deref(),
            cause: labels.cause,
            wait_ms: totals.wait_ms,
            attempts: exchange.trail.attempt,
            estimated_input_tokens: totals.estimated_input_tokens,
            estimated_output_tokens: totals.estimated_output_tokens,
            input_tokens: totals.input_tokens.saturating_sub(self.passes.input),
            output_tokens: totals.output_tokens.saturating_sub(self.passes.output),
            cache_read_tokens: totals.cache_read_tokens.saturating_sub(self.passes.cache_read),
            cache_write_tokens: totals.cache_write_tokens.saturating_sub(self.passes.cache_write),
            passes: Some(self.passes).filter(|passes| *passes != Usage::default()),
        }
    }
}

/// For the operator: what a provider said, without its text.
fn describe(failure: &Failure, target: &Target, status: Option<u16>) -> String {
    let status = status.map_or("an error inside a 200".into(), |status| status.to_string());
    format!(
        "{} of account {} answered {status}: cause={} code={} quota_id={} wait={}",
        target.label,
        target.model.account.name,
        failure.cause.name(),
        failure.code.as_deref().unwrap_or("-"),
        failure.quota_id.as_deref().unwrap_or("-"),
        failure.wait.map_or("-".into(), |wait| wait.to_string()),
    )
}

impl Filter<'_> {
    pub fn close(&mut self, exchange: &Exchange, sent: Sent, end: End) {
        let (flight, now) = (&sent.flight, self.now());
        let mut row = Row::new(&flight.request, flight.target(), end.decision, flight.waited());
        row.labels.standing = flight.grant.standing;
        if let Some(target) = row.target.filter(|_| !end.ending.retried) {
            let (usage, totals) = (&end.ending.usage, &mut row.totals);
            (totals.input_tokens, totals.output_tokens) = (usage.input, usage.output);
            (totals.cache_read_tokens, totals.cache_write_tokens) = (usage.cache_read, usage.cache_write);
            totals.exempt_tokens = if target.model.counting.cache_reads { 0 } else { usage.cache_read };
            totals.nano_usd = target.price.map_or(0, |price| price.of(usage));
            row.passes = end.reported.map_or_default(|reported| reported.passes);
            let is_visible = sent.sketch.estimates.get(target.tokenizer).is_some_and(|it| !it.hidden_input);
            if let Some(Reported { usage, .. }) = end.reported.filter(|_| is_visible) {
                totals.judged_input_tokens = usage.input;
                totals.input_error_tokens = usage.input.abs_diff(totals.estimated_input_tokens);
            }
        }
        let mut note = None;
        if let (Some(failure), Some(target)) = (&end.ending.failure, row.target) {
            row.labels.cause = Some(failure.cause);
            row.waits(failure.wait);
            let said = describe(failure, target, end.status);
            if end.status == Some(429) || !matches!(failure.cause, Cause::BadRequest | Cause::Unreachable) {
                log::warn!("{said}");
            }
            note = Some(format!("{} ({said})", explain_cause(failure.cause)));
        } else if let Some(refusal) = &flight.grant.shadow {
            row.refused(refusal);
            row.labels.shadow = true;
            note = Some(explain(refusal));
        }
        let served = end.ending.failure.as_ref().is_none_or(|failure| failure.cause == Cause::BadRequest);
        let on_new_target = row.target.is_some_and(|target| target.stage == Stage::Rollout);
        self.sample_rollout(exchange, &flight.request, |sample| {
            sample.rate_limited += u64::from(on_new_target && end.status == Some(429));
            sample.fell_back += u64::from(!(on_new_target && served));
        });
        self.vm.metrics.time(&flight.request.class.name, flight.waited(), now - flight.sent);
        self.enter_row(exchange, row, note);
        self.core.worker.settle(sent.flight, &end.ending, now);
    }

    pub fn close_refused(&mut self, exchange: &Exchange, request: &Request, refusal: &Refusal, message: String) {
        let target = refusal.target.and_then(|index| request.target(index));
        let mut row = Row::new(request, target, refusal.decision, self.now() - request.arrived);
        row.refused(refusal);
        // A caller's own limit says nothing of the rollout.
        if refusal.scope.as_ref().is_some_and(|key| Level::is_provider_key(key)) {
            self.sample_rollout(exchange, request, |sample| sample.fell_back += 1);
        }
        self.enter_row(exchange, row, Some(message));
    }

    fn enter_row(&mut self, exchange: &Exchange, row: Row<'_>, note: Option<String>) {
        self.write_log(|| row.line(exchange, row.labels.decision.name()));
        if let Some(message) = note.filter(|_| self.core.sidecar.is_some()) {
            self.vm.tally.note(row.note(exchange, message));
        }
        self.vm.tally.rows.entry(row.labels).or_default().add(&row.totals);
    }

    /// Counts a moved request once, by its first attempt.
    fn sample_rollout(&mut self, exchange: &Exchange, request: &Request, outcome: impl FnOnce(&mut RolloutSample)) {
        if let Some(rollout) =
            request.profile.rollout.as_ref().filter(|_| request.demand.moved && exchange.trail.attempt == 1)
        {
            let sample = self.vm.tally.rollouts.entry(rollout.id.clone()).or_default();
            sample.moved += 1;
            outcome(sample);
        }
    }

    pub fn note_first_byte(&mut self, flight: &Flight) {
        let is_new = flight.target().is_some_and(|target| target.stage == Stage::Rollout);
        let is_slow = |most: Span| self.now() - flight.sent > most;
        if let Some(rollout) =
            flight.request.profile.rollout.as_ref().filter(|it| is_new && it.max_p95_latency.is_some_and(is_slow))
        {
            self.vm.tally.rollouts.entry(rollout.id.clone()).or_default().slow += 1;
        }
    }

    fn write_log<T: Serialize>(&self, line: impl FnOnce() -> T) {
        if let Some(Ok(json)) = self.core.is_logged.then(|| serde_json::to_vec(&line())) {
            host::set_property(LOG_PROPERTY, &json);
        }
    }

    /// Its caller left while it waited.
    pub fn log_departure(&self, exchange: &Exchange, request: &Request) {
        let row = Row::new(request, None, Decision::Queued, self.now() - request.arrived);
        self.write_log(|| row.line(exchange, "abandoned"));
    }

    pub fn log_invalid(&mut self, trace_id: &str, invalid: &Invalid) {
        self.write_log(|| BTreeMap::from([("trace_id", trace_id), ("decision", "invalid"), ("cause", invalid.code)]));
        self.vm.metrics.invalid(invalid.code);
    }
}
