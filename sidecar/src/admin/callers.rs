//! Teams and client keys made at run time, and new secrets for the policy's own keys.

use axum::Extension;
use axum::extract::State;
use serde::Deserialize;
use serde_json::json;
use sluice_governor::Policy;
use sluice_governor::policy::{Level, check_name};

use super::auth::{Actor, tenant_of};
use super::control::{Subject, WithLimits};
use super::edit::{Edit, fields};
use super::problem::{Body, Problem, Reply};
use super::{Admin, ClientKey};

/// Every proxy holds all teams and keys that are made here, and compiles them again with each change.
const MAX_MADE: usize = 10_000;
const MAX_MADE_BY_PARTNER: usize = 2000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rotation {
    scope: String,
    /// The present secret goes on working beside the new one.
    #[serde(default)]
    keep_old: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revocation {
    scope: String,
    /// Only the secret that a rotation kept.
    #[serde(default)]
    only_old: bool,
}

/// The digest that the policy's text gives a key.
pub fn written_digest<'a>(policy: &'a Policy, key: &str) -> Option<&'a String> {
    let tenants = &policy.spec.tenants;
    let spec = match key.split('/').collect::<Vec<_>>()[..] {
        ["key", tenant, name] => tenants.get(tenant)?.api_keys.get(name),
        ["key", tenant, team, name] => tenants.get(tenant)?.teams.get(team)?.api_keys.get(name),
        _ => None,
    };
    spec.map(|spec| &spec.sha256)
}

/// Whether a scope exists only through the API.
pub fn is_made(policy: &Policy, key: &str) -> bool {
    match key.split('/').collect::<Vec<_>>()[..] {
        ["team", tenant, team] => policy.spec.tenants.get(tenant).is_none_or(|it| !it.teams.contains_key(team)),
        ["key", ..] => written_digest(policy, key).is_none(),
        _ => false,
    }
}

impl Edit<'_> {
    fn check_new(&self, level: Level, key: &str) -> Result<(), Problem> {
        let (parent, name) = match (level, &key.split('/').collect::<Vec<_>>()[..]) {
            (Level::Team, &["team", tenant, name]) | (Level::Key, &["key", tenant, name]) => {
                (Level::Tenant.key(&[tenant]), name)
            }
            (Level::Key, &["key", tenant, team, name]) => (Level::Team.key(&[tenant, team]), name),
            (Level::Team, _) => return Err(Problem::invalid("name the team as team/TENANT/TEAM")),
            _ => return Err(Problem::invalid("name the key as key/TENANT/KEY or key/TENANT/TEAM/KEY")),
        };
        check_name(name).map_err(Problem::invalid)?;
        self.scope(&parent)?;
        if self.policy.scope(key).is_some() {
            return Err(Problem::conflict(format!("`{key}` exists")));
        }
        let overrides = &self.settings.overrides;
        let made = || overrides.teams.iter().chain(overrides.keys.keys());
        let in_tenant = made().filter(|other| tenant_of(other) == tenant_of(key)).count();
        if made().count() >= MAX_MADE || (self.actor.is_partner() && in_tenant >= MAX_MADE_BY_PARTNER) {
            return Err(Problem::conflict("no more teams or keys can be made through the API: remove some first"));
        }
        Ok(())
    }

    /// The digests that open a key, oldest first.
    fn digests(&self, key: &str) -> Result<Vec<String>, Problem> {
        let written = || written_digest(&self.policy, key).map(|digest| vec![digest.clone()]);
        let digests = self.settings.overrides.keys.get(key).cloned().or_else(written);
        digests.ok_or_else(|| Problem::not_found(format!("there is no key `{key}`")))
    }

    fn add_secret(&mut self, key: &str, kept: Option<String>) -> Result<Option<String>, Problem> {
        let ClientKey { secret, sha256 } = ClientKey::mint().map_err(Problem::internal)?;
        self.settings.overrides.keys.insert(key.into(), kept.into_iter().chain([sha256]).collect());
        Ok(Some(secret))
    }

    /// An operator's pause outlasts removal by a partner, so making the scope again does not end it.
    fn remove(&mut self, key: &str) {
        self.unpause(key);
        let overrides = &mut self.settings.overrides;
        overrides.limits.remove(key);
        overrides.teams.remove(key);
        overrides.keys.remove(key);
    }
}

pub async fn create_team(
    State(admin): State<Admin>,
    Extension(actor): Extension<Actor>,
    Body(WithLimits { scope, limits }): Body<WithLimits>,
) -> Reply {
    let change = admin.change(&actor, "teams.create", &scope, fields(&limits).into(), |edit| {
        edit.check_new(Level::Team, &scope)?;
        edit.settings.overrides.teams.insert(scope.clone());
        edit.set_limits(&scope, &limits).map(|()| None)
    });
    change.await
}

pub async fn delete_team(
    State(admin): State<Admin>,
    Extension(actor): Extension<Actor>,
    Body(it): Body<Subject>,
) -> Reply {
    let change = admin.change(&actor, "teams.delete", &it.scope, it.detail()?, |edit| {
        let overrides = &edit.settings.overrides;
        if !overrides.teams.contains(&it.scope) || !is_made(&edit.policy, &it.scope) {
            return Err(Problem::not_found(format!("`{}` is not a team that was made through the API", it.scope)));
        }
        let its_keys = format!("{}/", it.scope.replacen("team", "key", 1));
        if overrides.keys.keys().any(|key| key.starts_with(&its_keys)) {
            return Err(Problem::conflict("the team still has keys: revoke them first"));
        }
        edit.remove(&it.scope);
        Ok(None)
    });
    change.await
}

pub async fn create_key(
    State(admin): State<Admin>,
    Extension(actor): Extension<Actor>,
    Body(WithLimits { scope, limits }): Body<WithLimits>,
) -> Reply {
    let change = admin.change(&actor, "keys.create", &scope, fields(&limits).into(), |edit| {
        edit.check_new(Level::Key, &scope)?;
        let secret = edit.add_secret(&scope, None)?;
        edit.set_limits(&scope, &limits).map(|()| secret)
    });
    change.await
}

pub async fn rotate_key(
    State(admin): State<Admin>,
    Extension(actor): Extension<Actor>,
    Body(Rotation { scope, keep_old }): Body<Rotation>,
) -> Reply {
    let change = admin.change(&actor, "keys.rotate", &scope, json!({"keep_old": keep_old}), |edit| {
        edit.scope(&scope)?;
        let kept = edit.digests(&scope)?.pop().filter(|_| keep_old);
        edit.add_secret(&scope, kept)
    });
    change.await
}

pub async fn revoke_key(
    State(admin): State<Admin>,
    Extension(actor): Extension<Actor>,
    Body(Revocation { scope, only_old }): Body<Revocation>,
) -> Reply {
    let change = admin.change(&actor, "keys.revoke", &scope, json!({"only_old": only_old}), |edit| {
        let kept = edit.digests(&scope)?.pop().filter(|_| only_old);
        if kept.is_none() && is_made(&edit.policy, &scope) {
            edit.remove(&scope);
        } else {
            edit.settings.overrides.keys.insert(scope.clone(), kept.into_iter().collect());
        }
        Ok(None)
    });
    change.await
}

/// Puts the policy's own digest back in force.
pub async fn reset_key(
    State(admin): State<Admin>,
    Extension(actor): Extension<Actor>,
    Body(it): Body<Subject>,
) -> Reply {
    let change = admin.change(&actor, "keys.reset", &it.scope, it.detail()?, |edit| {
        let missing = || Problem::not_found(format!("the policy's text has no key `{}`", it.scope));
        written_digest(&edit.policy, &it.scope).ok_or_else(missing)?;
        edit.settings.overrides.keys.remove(&it.scope);
        Ok(None)
    });
    change.await
}
