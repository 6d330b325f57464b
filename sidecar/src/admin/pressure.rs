//! How full the providers' limits have been, from one look at each every second.
//!
//! A scope's *tightest* limit is the one with the largest part in use. Quota is *stranded* when it is free although
//! it is wanted: at a look that finds requests waiting for the scope or just refused for it, the free part of the
//! tightest limit counts. The other limits do not, since their room could not have been used. Nor does a scope that
//! is paused or cooling down, or a model whose account is fuller than it is.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use axum::Json;
use axum::extract::State;
use foldhash::HashMap;
use serde_json::{Value, json};
use sluice_governor::fleet::{LimitStatus, ScopeStatus};
use sluice_governor::policy::Level;
use sluice_governor::{Span, Time};
use tokio::time::{MissedTickBehavior, interval};

use super::Admin;
use super::problem::{Params, Reply};
use super::range::{MAX_ROWS, Resolution, Stretch, too_many_rows};
use crate::metrics::fullness;
use crate::{Sample, SampleKey};

const LOOK_INTERVAL: Span = Span::SECOND;

impl Admin {
    /// Looks at the providers' limits for as long as the sidecar runs.
    pub async fn sample(self) -> Result<()> {
        let mut ticks = interval(Duration::from_millis(LOOK_INTERVAL.0));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            let now = self.handle.now();
            self.seen.usage.lock().advance(now);
            self.seen.samples.lock().advance(now);
            let Ok(status) = self.handle.with_authority(|authority, now| authority.status(now)) else { continue };
            let samples = look(&status.scopes, now);
            if self.handle.add_samples(&samples).is_ok() {
                let mut recent = self.seen.samples.lock();
                samples.iter().for_each(|(key, sample)| recent.add(key, |sum| sum.add(sample)));
            }
        }
    }
}

fn tightest(scope: &ScopeStatus) -> Option<&LimitStatus> {
    scope.limits.iter().max_by(|a, b| fullness(a).total_cmp(&fullness(b)))
}

fn is_cooling(scope: &ScopeStatus, now: Time) -> bool {
    scope.cooldown.is_some_and(|cooldown| cooldown.until > now)
}

/// Idle limits are left out. A scope's contention and cooldown are filed under its tightest limit.
fn look(scopes: &[ScopeStatus], now: Time) -> Vec<(SampleKey, Sample)> {
    let providers = || scopes.iter().filter(|scope| scope.level.is_provider());
    let by_key: HashMap<&str, &ScopeStatus> = providers().map(|scope| (&*scope.key, scope)).collect();
    let mut samples = Vec::new();
    for scope in providers() {
        let names: Vec<&str> = scope.key.split('/').skip(1).take(2).collect();
        let account = by_key.get(&*Level::Account.key(&names)).copied().unwrap_or(scope);
        let binding = tightest(scope);
        let is_open = [scope, account].iter().all(|it| !it.paused && !is_cooling(it, now));
        let is_stranding = scope.contended && is_open && tightest(account).map(fullness) <= binding.map(fullness);
        let trouble =
            Sample { contended: scope.contended.into(), cooling: is_cooling(scope, now).into(), ..Sample::default() };
        let mut add = |limit: &str, sample: Sample| {
            if sample.used > 0.0 || sample.contended + sample.cooling > 0 {
                let key = SampleKey { scope: scope.key.to_string(), limit: limit.into() };
                samples.push((key, Sample { looks: 1, ..sample }));
            }
        };
        for limit in &scope.limits {
            let binds = binding.is_some_and(|binding| binding.name == limit.name);
            let (used, whole) = (limit.used.saturating_add(limit.held) as f64, limit.limit as f64);
            let stranded = if binds && is_stranding { (whole - used).max(0.0) } else { 0.0 };
            let rest = if binds { trouble } else { Sample::default() };
            add(&limit.name, Sample { used, limit: whole, peak: fullness(limit), stranded, ..rest });
        }
        if binding.is_none() {
            add("", trouble);
        }
    }
    samples
}

pub async fn query(State(admin): State<Admin>, mut params: Params) -> Reply {
    let stretch = Stretch::take(&mut params, admin.handle.now())?;
    let by_time = params.take("by", |by| if by == "time" { Ok(()) } else { Err("write time") })?.is_some();
    let scopes = params.take_all("scope");
    params.finish()?;

    let _turn = admin.turn_to_scan().await?;
    let mut sums: BTreeMap<_, Sample> = BTreeMap::new();
    let visit = |at: Time, key: &SampleKey, sample: &Sample| {
        if (scopes.is_empty() || scopes.contains(&key.scope)) && sums.len() <= MAX_ROWS {
            sums.entry((by_time.then_some(at), key.clone())).or_default().add(sample);
        }
    };
    match stretch.resolution {
        Resolution::Stored(step) => admin.handle.samples(step, stretch.times.clone(), visit).await?,
        Resolution::Live => {
            let recent = admin.seen.samples.lock().within(&stretch.times);
            recent.visit(visit);
        }
    }
    if sums.len() > MAX_ROWS {
        return Err(too_many_rows());
    }
    Ok(Json(stretch.reply(sums.iter().map(|((time, key), sum)| to_json(*time, key, sum)).collect())))
}

fn to_json(time: Option<Time>, key: &SampleKey, sum: &Sample) -> Value {
    let millis = |looks: u64| looks * LOOK_INTERVAL.0;
    let per = |amount: f64, whole: f64| if whole > 0.0 { amount / whole } else { 0.0 };
    let mean_limit = per(sum.limit, sum.looks as f64);
    let mean_stranded = per(sum.stranded, sum.contended as f64);
    let mut row = json!({
        "scope": key.scope,
        "limit": Some(&key.limit).filter(|name| !name.is_empty()),
        "active_ms": millis(sum.looks),
        "contended_ms": millis(sum.contended),
        "cooling_ms": millis(sum.cooling),
        "mean_use": per(sum.used, sum.limit),
        "peak_use": sum.peak,
        "mean_stranded": mean_stranded,
        "stranded_part": per(mean_stranded, mean_limit),
    });
    time.iter().for_each(|time| row["time"] = json!(time));
    row
}

#[cfg(test)]
mod tests {
    use sluice_governor::ledger::Cooldown;
    use sluice_governor::{Cause, Meter};

    use super::*;

    /// A contended scope whose limits are all 100.
    fn scope(level: Level, names: &[&str], used: &[(&str, u64)]) -> ScopeStatus {
        let limit = |&(name, used): &(&str, u64)| {
            let (meter, window_ms) = (Meter::Tokens, Span::MINUTE);
            LimitStatus { name: name.into(), meter, window_ms, configured: None, limit: 100, used, held: 5 }
        };
        let (labels, paused, cooldown, benched_keys) = Default::default();
        let limits = used.iter().map(limit).collect();
        ScopeStatus { key: level.key(names), level, labels, paused, contended: true, cooldown, benched_keys, limits }
    }

    #[test]
    fn only_room_that_could_have_been_used_is_stranded() {
        let model = scope(Level::Model, &["p", "a", "m"], &[("rpm", 10), ("tpm", 75)]);
        let account = |used| ScopeStatus { contended: false, ..scope(Level::Account, &["p", "a"], &[("rpd", used)]) };
        let stranded =
            |scopes: &[ScopeStatus]| look(scopes, Time(5)).iter().map(|it| it.1.stranded).collect::<Vec<_>>();
        assert_eq!(stranded(&[model.clone(), account(10)]), [0.0, 20.0, 0.0]);

        let cooldown = Some(Cooldown { cause: Cause::MinuteLimit, since: Time(0), until: Time(10) });
        for scopes in [
            [ScopeStatus { contended: false, ..model.clone() }, account(10)],
            [ScopeStatus { cooldown, ..model.clone() }, account(10)],
            [model.clone(), ScopeStatus { paused: true, ..account(10) }],
            [model.clone(), account(90)],
        ] {
            assert_eq!(stranded(&scopes), [0.0; 3]);
        }
    }
}
