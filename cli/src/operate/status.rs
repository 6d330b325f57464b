//! `sluice status`.

use std::fmt::Write;

use anyhow::Result;
use serde::Deserialize;
use sluice_governor::fleet::RolloutState;
use sluice_governor::ledger::{BenchedKey, Cooldown};
use sluice_governor::policy::Level;
use sluice_governor::{Meter, Span, Time};

use super::client::Location;

/// How many limits of callers are listed, fullest first. All of the providers' are.
const CALLER_LIMITS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    location: Location,
    /// Print the admin API's whole answer.
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
struct Status {
    now: Time,
    sidecar: Sidecar,
    proxies: Vec<Proxy>,
    scopes: Vec<Scope>,
    queues: Vec<Queue>,
    rollouts: Vec<Rollout>,
}

#[derive(Deserialize)]
struct Sidecar {
    store: String,
    store_error: Option<String>,
    standbys: usize,
}

#[derive(Deserialize)]
struct Proxy {
    silent: bool,
}

#[derive(Deserialize)]
struct Scope {
    key: String,
    level: Level,
    paused: bool,
    cooldown: Option<Cooldown>,
    benched_keys: Vec<BenchedKey>,
    limits: Vec<Limit>,
}

#[derive(Deserialize)]
struct Limit {
    name: String,
    meter: Meter,
    limit: u64,
    used: u64,
    held: u64,
}

#[derive(Deserialize)]
struct Queue {
    tenant: String,
    class: String,
    profile: String,
    waiting: u64,
}

#[derive(Deserialize)]
struct Rollout {
    profile: String,
    to: String,
    state: RolloutState,
    part: f64,
    reason: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let reply = args.location.find()?.get("status").await?;
    if args.json {
        return crate::print(format!("{reply:#}\n"));
    }
    let status = Status::deserialize(&reply)?;
    crate::print(summary(&status)? + &limits(&status.scopes)?)
}

fn summary(Status { now, sidecar, proxies, scopes, queues, rollouts }: &Status) -> Result<String> {
    let mut text = String::new();
    let mut line = |heading: &str, rest: String| writeln!(text, "{heading:<9}{rest}");
    let left = |until: Time| Span::seconds((until - *now).0.div_ceil(1000));
    let silent = proxies.iter().filter(|proxy| proxy.silent).count();
    line("sidecar", format!("active on {}, {} on standby", sidecar.store, sidecar.standbys))?;
    sidecar.store_error.iter().try_for_each(|error| line("store", format!("failing: {error}")))?;
    line("proxies", format!("{} reporting, {silent} silent", proxies.len() - silent))?;
    for Scope { key, paused, cooldown, benched_keys, .. } in scopes {
        if *paused {
            line("paused", key.clone())?;
        }
        if let Some(Cooldown { cause, until, .. }) = cooldown.filter(|cooldown| cooldown.until > *now) {
            line("cooling", format!("{key}: {}, {} left", cause.name(), left(until)))?;
        }
        for BenchedKey { name, until } in benched_keys {
            line("benched", format!("{key}: ${name}, {} left", left(*until)))?;
        }
    }
    for Queue { tenant, class, profile, waiting } in queues {
        line("waiting", format!("{waiting} of {tenant} ({class}) for {profile}"))?;
    }
    for Rollout { profile, to, state, part, reason } in rollouts {
        let state = match state {
            RolloutState::Running => "running".into(),
            RolloutState::Paused => format!("paused: {}", reason.as_deref().unwrap_or_default()),
            RolloutState::RolledBack => "rolled back".into(),
            RolloutState::Complete => "complete".to_string(),
        };
        line("rollout", format!("{profile} to {to} at {:.0}%, {state}", part * 100.0))?;
    }
    Ok(text)
}

impl Limit {
    fn percent(&self) -> f64 {
        100.0 * (self.used as f64 + self.held as f64) / self.limit.max(1) as f64
    }

    fn amount(&self, amount: u64) -> String {
        if self.meter == Meter::Usd { format!("${:.2}", amount as f64 / 1e9) } else { amount.to_string() }
    }
}

fn limits(scopes: &[Scope]) -> Result<String> {
    let mut all: Vec<_> = scopes.iter().flat_map(|scope| scope.limits.iter().map(move |it| (scope, it))).collect();
    all.sort_by(|(_, a), (_, b)| b.percent().total_cmp(&a.percent()));
    let (mut rows, callers): (Vec<_>, Vec<_>) = all.into_iter().partition(|(scope, _)| scope.level.is_provider());
    rows.extend(callers.iter().take(CALLER_LIMITS));

    let mut text = String::new();
    let Some(width) = rows.iter().map(|(scope, _)| scope.key.chars().count()).max() else { return Ok(text) };
    writeln!(text, "\n{:<width$}  {:<18}{:>12}{:>12}", "SCOPE", "LIMIT", "IN USE", "OF")?;
    for (Scope { key, .. }, limit) in rows {
        let (used, whole) = (limit.amount(limit.used.saturating_add(limit.held)), limit.amount(limit.limit));
        writeln!(text, "{key:<width$}  {:<18}{used:>12}{whole:>12}{:>6.0}%", limit.name, limit.percent())?;
    }
    if callers.len() > CALLER_LIMITS {
        writeln!(text, "and {} limits that are less full; --json has all", callers.len() - CALLER_LIMITS)?;
    }
    Ok(text)
}
