//! Envoy's metrics. A request costs no host call for its counters: they are added up from the tally, up to four
//! times a second. Labels are written into names as `LABEL=.=VALUE;.;`, which `stats_tags` and Istio turn back into labels.

use std::hash::BuildHasher;

use foldhash::HashMap;
use proxy_wasm::types::MetricType;
use sluice_governor::ledger::Allowance;
use sluice_governor::proxy::Worker;
use sluice_governor::usage::Tally;
use sluice_governor::{Decision, Span, Standing, Time};

use crate::host::{self, Metric};

type Labels<'a> = [(&'static str, &'a str)];

#[derive(Default)]
pub struct Metrics {
    /// Envoy keeps a metric for good, and a new id for each time that it is defined. So each is defined once.
    defined: HashMap<u64, Metric>,
    /// What counters have gained, so that the rows of all a tenant's keys take one host call.
    gains: HashMap<Metric, u64>,
}

impl Metrics {
    fn get(&mut self, kind: MetricType, name: &'static str, labels: &Labels<'_>) -> Metric {
        let key =
            labels.iter().fold(name.as_ptr() as u64, |key, (_, value)| self.defined.hasher().hash_one((key, value)));
        *self.defined.entry(key).or_insert_with(|| {
            let label = |(label, value): &(&str, &str)| format!("{label}=.={};.;", value.replace([';', '='], "_"));
            let labels: String = labels.iter().map(label).collect();
            Metric::define(kind, &if labels.is_empty() { name.into() } else { format!("{name}.{labels}") })
        })
    }

    fn add(&mut self, name: &'static str, labels: &Labels<'_>, amount: u64) {
        if amount > 0 {
            let counter = self.get(MetricType::Counter, name, labels);
            let gain = self.gains.entry(counter).or_default();
            *gain = gain.saturating_add(amount);
        }
    }

    pub fn count(&mut self, tally: &Tally) {
        for (labels, totals) in &tally.rows {
            let (tenant, class) = (("tenant", &*labels.tenant), ("class", &*labels.class));
            let profile = ("profile", &*labels.profile);
            let provider = ("gen_ai_provider_name", labels.provider.as_deref().unwrap_or_default());
            let model = ("gen_ai_request_model", labels.model.as_deref().unwrap_or_default());
            if labels.decision != Decision::FailedOver {
                let name = if labels.shadow { "sluice_shadow_refusals_total" } else { "sluice_requests_total" };
                self.add(name, &[tenant, class, profile, ("decision", labels.decision.name())], totals.requests);
            }
            if let Some(limiter) = labels.limiter.as_deref().filter(|_| !labels.shadow) {
                self.add("sluice_refusals_total", &[tenant, profile, ("limiter", limiter)], totals.requests);
            }
            if let Some(cause) = labels.cause {
                let account = ("account", labels.account.as_deref().unwrap_or_default());
                self.add(
                    "sluice_provider_failures_total",
                    &[provider, account, ("cause", cause.name())],
                    totals.requests,
                );
            }
            let tokens = [
                ("input", totals.input_tokens),
                ("output", totals.output_tokens),
                ("cache_read", totals.cache_read_tokens),
            ];
            for (kind, amount) in tokens {
                self.add(
                    "gen_ai_client_token_usage_total",
                    &[tenant, provider, model, ("gen_ai_token_type", kind)],
                    amount,
                );
            }
            if labels.standing != Standing::Unshared {
                let amount = totals.input_tokens.saturating_add(totals.output_tokens);
                self.add("sluice_share_tokens_total", &[tenant, class, ("standing", labels.standing.name())], amount);
            }
        }
        self.gains.drain().for_each(|(counter, gain)| counter.add(gain));
    }

    pub fn sample(&mut self, worker: &mut Worker<host::Shared>, now: Time) {
        for (class, waiting) in worker.waiting() {
            self.get(MetricType::Gauge, "sluice_waiting_requests", &[("class", &class)]).record(waiting);
        }
        if worker.policy().sidecar().is_some() {
            let is_connected = worker.allowance(now) == Allowance::Leased;
            self.get(MetricType::Gauge, "sluice_sidecar_connected", &[]).record(is_connected.into());
        }
    }

    pub fn time(&mut self, class: &str, waited: Span, took: Span) {
        for (name, span) in [("sluice_wait_milliseconds", waited), ("sluice_call_milliseconds", took)] {
            self.get(MetricType::Histogram, name, &[("class", class)]).record(span.0);
        }
    }

    pub fn invalid(&mut self, code: &str) {
        self.get(MetricType::Counter, "sluice_invalid_requests_total", &[("cause", code)]).add(1);
    }
}
