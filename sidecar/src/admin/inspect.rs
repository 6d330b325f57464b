//! The present: how full each limit is, and what has been changed at run time.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::{Extension, Json};
use serde_json::{Value, json};
use sluice_governor::Policy;

use super::Admin;
use super::auth::Actor;
use super::callers::is_made;
use super::edit::{fields, partner_pause};
use super::problem::{Params, Reply};
use crate::Settings;

pub async fn status(State(admin): State<Admin>, Extension(actor): Extension<Actor>) -> Reply {
    let (mut status, now) = admin.handle.with_authority(|authority, now| (authority.status(now), now))?;
    status.scopes.retain(|scope| actor.sees(&scope.key));
    status.queues.retain(|queue| actor.sees_tenant(&queue.tenant));
    if actor.is_partner() {
        status.proxies.clear();
        status.rollouts.clear();
    }
    let mut reply = json!(status);
    reply["now"] = json!(now);
    reply["shadow"] = json!(admin.policy()?.shadow);
    reply["sidecar"] = json!((!actor.is_partner()).then(|| admin.handle.health()));
    reply["actor"] = json!(actor);
    Ok(Json(reply))
}

pub async fn scopes(State(admin): State<Admin>, Extension(actor): Extension<Actor>, mut params: Params) -> Reply {
    let prefixes = params.take_all("prefix");
    params.finish()?;
    let (policy, settings) = (admin.policy()?, admin.handle.settings()?);
    let overrides = &settings.overrides;
    let changed = overrides.paused.iter().chain(overrides.limits.keys()).chain(overrides.keys.keys());
    let changed = changed.chain(&overrides.teams).map(String::as_str);
    let keys: BTreeSet<&str> = policy.scopes.iter().map(|scope| &*scope.key).chain(changed).collect();
    let is_wanted = |key: &&str| prefixes.is_empty() || prefixes.iter().any(|prefix| key.starts_with(prefix));
    let keys = keys.into_iter().filter(|key| actor.sees(key)).filter(is_wanted);
    Ok(Json(json!({"scopes": keys.map(|key| describe(key, &policy, &settings)).collect::<Vec<_>>()})))
}

fn describe(key: &str, policy: &Policy, settings: &Settings) -> Value {
    let (scope, overrides) = (policy.scope(key), &settings.overrides);
    let pauser = if settings.documents.contains_key(&partner_pause(key)) { "partner" } else { "operator" };
    let changed = overrides.limits.get(key).map_or_default(fields);
    json!({
        "key": key,
        "origin": if scope.is_none() { "gone" } else if is_made(policy, key) { "api" } else { "policy" },
        "paused_by": overrides.paused.contains(key).then_some(pauser),
        "limits": scope.map_or_else(|| changed.clone(), |scope| fields(&scope.written)),
        "changed_limits": changed.keys().collect::<Vec<_>>(),
        "secrets": overrides.keys.get(key).map(Vec::len),
    })
}
