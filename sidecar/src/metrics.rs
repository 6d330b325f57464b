//! The fleet's metrics for Prometheus.
//!
//! Every label value comes from the policy: teams, keys and models that only traffic names are left out or filed under
//! their pattern. Names start with `sluice_fleet_` or `sluice_sidecar_`, so no sum counts a request both here and at
//! its Envoy. Labels follow OpenTelemetry's GenAI conventions where those have a name.

use std::collections::BTreeMap;

use prometheus::{CounterVec, GaugeVec, Opts, Registry, Result, TextEncoder};
use sluice_governor::fleet::{LimitStatus, RolloutState, ScopeStatus, Status};
use sluice_governor::policy::Level;
use sluice_governor::usage::Tally;
use sluice_governor::{Decision, Meter, Time};

use crate::Handle;

const NANO: f64 = 1e-9;

/// The counters, which start at zero with each sidecar.
pub struct Metrics {
    registry: Registry,
    requests: CounterVec,
    wait: CounterVec,
    tokens: CounterVec,
    usd: CounterVec,
    failures: CounterVec,
}

/// The part of a limit that is spent or held.
pub fn fullness(limit: &LimitStatus) -> f64 {
    limit.used.saturating_add(limit.held) as f64 / limit.limit.max(1) as f64
}

impl Metrics {
    pub fn new() -> Result<Metrics> {
        let registry = Registry::new();
        let counter = |name: &str, help: &str, labels: &[&str]| -> Result<CounterVec> {
            let counter = CounterVec::new(Opts::new(name, help).namespace("sluice_fleet"), labels)?;
            registry.register(Box::new(counter.clone())).map(|()| counter)
        };
        let (caller, target) = (["tenant", "class", "profile"], ["gen_ai_provider_name", "account"]);
        Ok(Metrics {
            requests: counter("requests_total", "Requests by decision.", &[&caller[..], &["decision"]].concat())?,
            wait: counter("wait_seconds_total", "Time that requests waited for quota.", &caller)?,
            tokens: counter(
                "tokens_total",
                "Tokens as providers reported them. Input includes cache reads.",
                &[&target[..], &["tenant", "gen_ai_token_type"]].concat(),
            )?,
            usd: counter("usd_total", "Spend at the policy's prices.", &[&target[..], &["tenant"]].concat())?,
            failures: counter("provider_failures_total", "Failed attempts.", &[&target[..], &["cause"]].concat())?,
            registry,
        })
    }

    pub fn count(&self, tally: &Tally) {
        let add = |counter: &CounterVec, labels: &[&str], amount: f64| counter.with_label_values(labels).inc_by(amount);
        for (labels, totals) in &tally.rows {
            let (tenant, class, profile) = (&*labels.tenant, &*labels.class, &*labels.profile);
            if labels.decision != Decision::FailedOver {
                let decision = if labels.shadow { "shadow" } else { labels.decision.name() };
                add(&self.requests, &[tenant, class, profile, decision], totals.requests as f64);
            }
            add(&self.wait, &[tenant, class, profile], totals.wait_ms as f64 / 1e3);
            let (Some(provider), Some(account)) = (&labels.provider, &labels.account) else { continue };
            add(&self.tokens, &[provider, account, tenant, "input"], totals.input_tokens as f64);
            add(&self.tokens, &[provider, account, tenant, "output"], totals.output_tokens as f64);
            add(&self.usd, &[provider, account, tenant], totals.nano_usd as f64 * NANO);
            if let Some(cause) = labels.cause {
                add(&self.failures, &[provider, account, cause.name()], totals.requests as f64);
            }
        }
    }

    pub fn render(&self, handle: &Handle) -> Result<String> {
        let (gauges, health) = (Gauges::default(), handle.health());
        gauges.add("sidecar_active", "1 on the active sidecar, 0 on a standby.", [], [([], health.active.into())])?;
        let failing = health.store_error.is_some();
        gauges.add("sidecar_store_failing", "1 while the store cannot be used.", [], [([], failing.into())])?;
        if let Ok((status, now)) = handle.with_authority(|authority, now| (authority.status(now), now)) {
            gauges.add_fleet(&status)?;
            gauges.add_scopes(&status.scopes, now)?;
        }
        TextEncoder::new().encode_to_string(&[self.registry.gather(), gauges.0.gather()].concat())
    }
}

/// Made anew for each scrape, so that what has left the policy leaves no series behind.
#[derive(Default)]
struct Gauges(Registry);

/// The scope, or for a model that only traffic names, its pattern.
fn listed(scope: &ScopeStatus) -> &str {
    scope.key.split('#').next().unwrap_or_default()
}

impl Gauges {
    /// Values with the same labels are added up.
    fn add<'a, const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        series: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) -> Result<()> {
        let gauge = GaugeVec::new(Opts::new(name, help).namespace("sluice"), &labels)?;
        series.into_iter().for_each(|(labels, value)| gauge.with_label_values(&labels).add(value));
        self.0.register(Box::new(gauge))
    }

    fn add_fleet(&self, status: &Status) -> Result<()> {
        let count = |silent: bool| status.proxies.iter().filter(|proxy| proxy.silent == silent).count() as f64;
        let proxies = [(["reporting"], count(false)), (["silent"], count(true))];
        self.add("fleet_proxies", "Proxies that the sidecar knows.", ["state"], proxies)?;

        let total = status.queues.iter().map(|queue| queue.waiting as f64).sum();
        self.add("fleet_waiting_requests", "Requests waiting in the sidecar's queue.", [], [([], total)])?;
        let queues = status.queues.iter().map(|it| ([&*it.tenant, &it.class, &it.profile], it.waiting as f64));
        self.add("fleet_queue_depth", "The same by queue.", ["tenant", "class", "profile"], queues)?;

        let parts = status.rollouts.iter().map(|it| ([&*it.profile], it.part));
        self.add("fleet_rollout_ratio", "The part of the traffic that a rollout moves.", ["profile"], parts)?;
        let paused = status.rollouts.iter().map(|it| ([&*it.profile], (it.state == RolloutState::Paused).into()));
        self.add("fleet_rollout_paused", "1 while a rollout is paused.", ["profile"], paused)
    }

    fn add_scopes(&self, scopes: &[ScopeStatus], now: Time) -> Result<()> {
        let scopes = || scopes.iter().filter(|scope| !matches!(scope.level, Level::Team | Level::Key | Level::User));
        // Of the models under one pattern, the fullest stands for all.
        let mut limits: Vec<_> = scopes().flat_map(|scope| scope.limits.iter().map(move |it| (scope, it))).collect();
        limits.sort_by(|(_, a), (_, b)| fullness(a).total_cmp(&fullness(b)));
        let limits: BTreeMap<_, _> = limits.into_iter().map(|(scope, it)| ([listed(scope), &*it.name], it)).collect();
        let each = |value: fn(&LimitStatus) -> f64| limits.iter().map(move |(labels, it)| (*labels, value(it)));
        let amounts = each(|it| it.limit as f64 * if it.meter == Meter::Usd { NANO } else { 1.0 });
        self.add("fleet_limit", "A limit as it holds now.", ["scope", "limiter"], amounts)?;
        self.add("fleet_limit_usage_ratio", "The part of a limit in use.", ["scope", "limiter"], each(fullness))?;

        let providers = || scopes().filter(|scope| scope.level.is_provider());
        let count = |value: fn(&ScopeStatus, Time) -> f64| providers().map(move |it| ([listed(it)], value(it, now)));
        let cooling = count(|it, now| it.cooldown.is_some_and(|cooldown| cooldown.until > now).into());
        self.add("fleet_cooling", "Above 0 while a provider's scope is cooling down.", ["scope"], cooling)?;
        let contended = count(|it, _| it.contended.into());
        self.add("fleet_contended", "Above 0 while requests wait or are refused for it.", ["scope"], contended)?;
        let benched = count(|it, _| it.benched_keys.len() as f64).filter(|([key], _)| key.starts_with("account/"));
        self.add("fleet_benched_keys", "An account's keys that its provider refused.", ["scope"], benched)?;
        let paused = scopes().filter(|scope| scope.paused).map(|scope| ([listed(scope)], 1.0));
        self.add("fleet_paused", "Present while a scope is paused.", ["scope"], paused)
    }
}
