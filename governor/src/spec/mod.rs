//! The policy file as it is written. [`crate::Policy`] is its checked, compiled form.
//!
//! The doc comments here become the JSON Schema that editors and the Helm chart use.

mod callers;
mod document;
mod error;
mod limits;
mod profiles;
mod providers;
mod scalars;
mod shapes;
mod sidecar;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use callers::*;
pub use error::PolicyError;
pub use limits::*;
pub use profiles::*;
pub use providers::*;
pub use scalars::*;
pub use shapes::*;
pub use sidecar::*;

pub const MAX_POLICY_BYTES: usize = 16 << 20;

/// A Sluice policy.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    /// Who is calling: one method, or a list tried in order. The default is `api_key`.
    pub identity: OneOrMany<IdentityMethod>,
    /// The header that `match: {header: VALUE}` reads. The default is `x-sluice-tenant`.
    pub identity_header: Option<String>,
    /// The `payload_in_metadata` name under which Envoy's `jwt_authn` leaves verified claims. The default is `sluice`.
    pub jwt_metadata: Option<String>,
    /// The tenant of callers whom no method recognises. Without it they are refused.
    pub default_tenant: Option<String>,
    pub mode: Mode,
    /// Whether a failed call goes on to the next best target. The default is true.
    pub failover: Option<bool>,
    /// How many providers one request may be sent to. The default is 4.
    pub max_attempts: Option<Amount>,
    /// No further attempt starts once a request has spent this long beyond its class's wait. The default is 2m.
    pub failover_timeout: Option<Duration>,
    /// The largest request body. The default is 32MiB.
    pub max_body: Option<Bytes>,
    /// How long a provider may stay silent before the call is given up. The default is 15m.
    pub idle_timeout: Option<Duration>,
    /// Whether replies name the provider and model that served or refused them. The default is true.
    pub reveal_targets: Option<bool>,
    /// The environment variable with the secret that signs stored-state ids. The default is the account's keys.
    pub signing_key_env: Option<EnvName>,
    pub providers: BTreeMap<String, ProviderSpec>,
    /// What clients put in `model`.
    pub profiles: BTreeMap<String, ProfileSpec>,
    pub classes: BTreeMap<String, ClassSpec>,
    pub organization: OrganizationSpec,
    pub tenants: BTreeMap<String, TenantSpec>,
    /// Leave out to count within one Envoy process.
    pub sidecar: Option<SidecarSpec>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Enforce,
    /// Decide, log and count, but delay and refuse nothing for quota.
    Shadow,
}

impl Spec {
    /// Reads YAML or JSON. [`crate::Policy::new`] checks what it means.
    pub fn read(text: &str) -> Result<Spec, PolicyError> {
        if text.len() > MAX_POLICY_BYTES {
            return Err(PolicyError::at(&[], format!("a policy may have at most {} MiB", MAX_POLICY_BYTES >> 20)));
        }
        let read = document::Node::parse(text).and_then(|document| document.read());
        let mut spec: Spec = read.map_err(|error| PolicyError::no_break_space(text).unwrap_or(error))?;
        spec.providers.values_mut().for_each(ProviderSpec::expand);
        Ok(spec)
    }

    /// The policy as compact JSON that [`Spec::read`] takes back: no comments, anchors or unset fields.
    pub fn to_json(&self) -> String {
        let mut value = serde_json::to_value(self).unwrap_or_default();
        drop_unset(&mut value);
        value.to_string()
    }

    /// Every environment variable that the filter reads.
    pub fn env_names(&self) -> Vec<&str> {
        let keys = self.providers.values().flat_map(|provider| {
            provider.keys.iter().chain(provider.accounts.values().flat_map(|account| account.keys.iter()))
        });
        let token = self.sidecar.as_ref().and_then(|sidecar| sidecar.token_env.as_ref());
        let mut names: Vec<&str> = keys.chain(&self.signing_key_env).chain(token).map(|name| name.0.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }
}

fn drop_unset(value: &mut serde_json::Value) {
    match value {
        serde_json::Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_unset);
        }
        serde_json::Value::Array(items) => items.iter_mut().for_each(drop_unset),
        _ => {}
    }
}
