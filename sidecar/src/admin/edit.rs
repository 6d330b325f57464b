//! One audited change, and the rules that several kinds of change share.

use std::sync::Arc;

use axum::Json;
use serde_json::{Map, Value, json};
use sluice_governor::fleet::Authority;
use sluice_governor::policy::Level;
use sluice_governor::spec::LimitsSpec;
use sluice_governor::{Policy, Scope, Time};

use super::Admin;
use super::auth::Actor;
use super::problem::{Problem, Reply};
use crate::{Action, Error, Settings};

/// The limits that a partner may set.
pub const DAILY_LIMITS: [&str; 3] = ["rpd", "tpd", "usd_per_day"];

/// A change in the making. If it fails, nothing that it did to `settings` is kept.
pub struct Edit<'a> {
    pub actor: &'a Actor,
    pub settings: &'a mut Settings,
    pub authority: &'a mut Authority,
    /// As it was before this change.
    pub policy: Arc<Policy>,
    pub now: Time,
}

impl Admin {
    /// `apply` may return a secret, which goes into the reply and nowhere else.
    pub(super) async fn change(
        &self,
        actor: &Actor,
        action: &str,
        subject: &str,
        detail: Value,
        apply: impl FnOnce(&mut Edit<'_>) -> Result<Option<String>, Problem>,
    ) -> Reply {
        actor.check_manages(subject)?;
        let action = Action { actor: actor.name.clone(), action: action.into(), subject: subject.into(), detail };
        let changed = self.handle.change(action, |settings, authority, now| {
            let policy = authority.policy().ok_or(Error::Inactive)?;
            apply(&mut Edit { actor, settings, authority, policy, now })
        });
        let changed = changed.await?;
        Ok(Json(json!({"subject": subject, "durable": changed.durable, "secret": changed.value})))
    }
}

/// The fields that are set, by name.
pub fn fields(limits: &LimitsSpec) -> Map<String, Value> {
    let Value::Object(mut fields) = json!(limits) else { return Map::new() };
    fields.retain(|_, value| !value.is_null());
    fields
}

/// The document that marks a pause as a partner's. Any other pause is an operator's.
pub fn partner_pause(scope: &str) -> String {
    format!("partner-pause/{scope}")
}

impl Edit<'_> {
    /// A scope that overrides can name.
    pub fn scope(&self, key: &str) -> Result<Arc<Scope>, Problem> {
        if let Some((whole, _)) = key.split_once('#') {
            return Err(Problem::invalid(format!("the policy does not list `{key}`: name `{whole}` for all of them")));
        }
        self.policy.scope(key).ok_or_else(|| Problem::not_found(format!("the policy has no scope `{key}`")))
    }

    /// Says whether the scope is free of any pause now. A partner cannot end an operator's.
    pub fn unpause(&mut self, key: &str) -> bool {
        if self.settings.documents.remove(&partner_pause(key)).is_some() || !self.actor.is_partner() {
            self.settings.overrides.paused.remove(key);
        }
        !self.settings.overrides.paused.contains(key)
    }

    /// Lays `limits` over those that a scope has. The scope may be one that this change makes.
    pub fn set_limits(&mut self, key: &str, limits: &LimitsSpec) -> Result<(), Problem> {
        if *limits == LimitsSpec::default() {
            return Ok(());
        }
        self.check_ceiling(limits)?;
        let own = self.settings.overrides.limits.entry(key.into()).or_default();
        *own = limits.limits_over(own);
        let in_window = limits.windows.iter().flatten().any(|window| window.usd.is_some());
        if limits.usd_per_day.or(limits.usd_per_month).is_some() || in_window {
            self.check_prices(key)?;
        }
        Ok(())
    }

    pub fn check_may_set(&self, name: &str) -> Result<(), Problem> {
        match !self.actor.is_partner() || DAILY_LIMITS.contains(&name) {
            true => Ok(()),
            false => Err(Problem::forbidden(format!("a partner sets only {}", DAILY_LIMITS.join(", ")))),
        }
    }

    fn check_ceiling(&self, limits: &LimitsSpec) -> Result<(), Problem> {
        let Some(tenant) = &self.actor.tenant else { return Ok(()) };
        let ceilings = fields(&self.scope(&Level::Tenant.key(&[tenant]))?.written);
        for (name, amount) in fields(limits) {
            self.check_may_set(&name)?;
            if let Some(ceiling) = ceilings.get(&name).filter(|ceiling| amount.as_f64() > ceiling.as_f64()) {
                return Err(Problem::forbidden(format!("`{name}` is above the tenant's ceiling of {ceiling}")));
            }
        }
        Ok(())
    }

    /// Under a USD limit, every call to a model without a price would be refused.
    fn check_prices(&self, key: &str) -> Result<(), Problem> {
        let policy = self.policy.with_overrides(&self.settings.overrides).map_err(Error::from)?;
        let Some((_, target)) = policy.unpriced_under(|scope| scope.key.split('#').next() == Some(key)) else {
            return Ok(());
        };
        let model = if self.actor.is_partner() { "a model".into() } else { format!("`{}`", target.label) };
        Err(Problem::invalid(format!("this USD limit would cover {model}, which has no price")))
    }
}
