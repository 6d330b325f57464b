//! Pauses, limits, cooldowns and rollouts.

use axum::Extension;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};
use sluice_governor::fleet::Steer;
use sluice_governor::spec::LimitsSpec;

use super::Admin;
use super::auth::Actor;
use super::edit::{DAILY_LIMITS, fields, partner_pause};
use super::problem::{Body, Problem, Reply, word};

const MAX_REASON_BYTES: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    pub scope: String,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WithLimits {
    pub scope: String,
    #[serde(default)]
    pub limits: LimitsSpec,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reset {
    scope: String,
    /// By default, all that the caller may set.
    names: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Steering {
    profile: String,
    action: String,
}

impl Subject {
    /// For the audit log.
    pub fn detail(&self) -> Result<Value, Problem> {
        match &self.reason {
            Some(reason) if reason.len() > MAX_REASON_BYTES => {
                Err(Problem::invalid(format!("a reason has at most {MAX_REASON_BYTES} bytes")))
            }
            Some(reason) => Ok(json!({"reason": reason})),
            None => Ok(json!({})),
        }
    }
}

pub async fn pause(State(admin): State<Admin>, Extension(actor): Extension<Actor>, Body(it): Body<Subject>) -> Reply {
    let change = admin.change(&actor, "pause", &it.scope, it.detail()?, |edit| {
        edit.scope(&it.scope)?;
        let is_new = edit.settings.overrides.paused.insert(it.scope.clone());
        // An operator takes over a partner's pause, never the other way round.
        if !actor.is_partner() {
            edit.settings.documents.remove(&partner_pause(&it.scope));
        } else if is_new {
            edit.settings.documents.insert(partner_pause(&it.scope), json!(actor.name));
        }
        Ok(None)
    });
    change.await
}

pub async fn resume(State(admin): State<Admin>, Extension(actor): Extension<Actor>, Body(it): Body<Subject>) -> Reply {
    let change = admin.change(&actor, "resume", &it.scope, it.detail()?, |edit| {
        // A pause outlives its scope's removal from the policy, and can still be ended.
        if !edit.settings.overrides.paused.contains(&it.scope) {
            edit.scope(&it.scope)?;
        }
        match edit.unpause(&it.scope) {
            true => Ok(None),
            false => Err(Problem::forbidden("an operator paused it, and only an operator can resume it")),
        }
    });
    change.await
}

pub async fn set_limits(
    State(admin): State<Admin>,
    Extension(actor): Extension<Actor>,
    Body(WithLimits { scope, limits }): Body<WithLimits>,
) -> Reply {
    if limits == LimitsSpec::default() {
        return Err(Problem::invalid(r#"give a limit, like "limits": {"tpm": 200000}"#));
    }
    let change = admin.change(&actor, "limits.set", &scope, fields(&limits).into(), |edit| {
        edit.scope(&scope)?;
        edit.set_limits(&scope, &limits).map(|()| None)
    });
    change.await
}

pub async fn reset_limits(
    State(admin): State<Admin>,
    Extension(actor): Extension<Actor>,
    Body(Reset { scope, names }): Body<Reset>,
) -> Reply {
    let every_limit = json!(LimitsSpec::default());
    if let Some(name) = names.iter().flatten().find(|name| every_limit.get(name).is_none()) {
        return Err(Problem::invalid(format!("`{name}` is not the name of a limit")));
    }
    let names = names.or_else(|| actor.is_partner().then(|| DAILY_LIMITS.map(String::from).into()));
    let detail = names.as_ref().map_or(json!({}), |names| json!({"names": names}));
    let change = admin.change(&actor, "limits.reset", &scope, detail, |edit| {
        names.iter().flatten().try_for_each(|name| edit.check_may_set(name))?;
        let Some(limits) = edit.settings.overrides.limits.remove(&scope) else {
            return edit.scope(&scope).map(|_| None);
        };
        let mut kept = fields(&limits);
        kept.retain(|name, _| names.as_ref().is_some_and(|names| !names.contains(name)));
        if !kept.is_empty() {
            let kept = serde_json::from_value(kept.into()).map_err(Problem::internal)?;
            edit.settings.overrides.limits.insert(scope.clone(), kept);
        }
        Ok(None)
    });
    change.await
}

pub async fn lift_cooldown(
    State(admin): State<Admin>,
    Extension(actor): Extension<Actor>,
    Body(it): Body<Subject>,
) -> Reply {
    let change = admin.change(&actor, "cooldowns.lift", &it.scope, it.detail()?, |edit| {
        if edit.authority.lift_cooldown(&it.scope, edit.now) {
            return Ok(None);
        }
        edit.scope(it.scope.split('#').next().unwrap_or_default())?;
        Err(Problem::conflict(format!("`{}` is not cooling down and has no benched key", it.scope)))
    });
    change.await
}

pub async fn steer_rollout(
    State(admin): State<Admin>,
    Extension(actor): Extension<Actor>,
    Body(Steering { profile, action }): Body<Steering>,
) -> Reply {
    let steer: Steer = word(&action).map_err(Problem::invalid)?;
    let subject = format!("profile/{profile}");
    let change = admin.change(&actor, "rollouts.steer", &subject, json!({"action": action}), |edit| {
        match edit.authority.steer_rollout(&profile, steer, edit.now) {
            true => Ok(None),
            false => Err(Problem::not_found(format!("no profile `{profile}` has a rollout"))),
        }
    });
    change.await
}
