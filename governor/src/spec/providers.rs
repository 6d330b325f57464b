//! Providers, their accounts and their models.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limits::with_limits;
use super::{Amount, Decimal, Duration, EnvName, LimitsSpec, OneOrMany, RampSpec, WindowSpec};
use crate::kinds::{InputRule, OutputRule};
use crate::{Api, Kind};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderSpec {
    /// Sets the URL, credential header, counting rules and day boundary. The default is the provider's name.
    pub kind: Option<Kind>,
    /// The base URL that an SDK would be given.
    pub url: Option<String>,
    /// An existing Envoy cluster. By default one is generated from the URL.
    pub cluster: Option<String>,
    /// A file of certificate authorities to trust in place of the system's.
    pub ca_file: Option<String>,
    /// The header that carries the key. `authorization` carries it as a bearer token.
    pub credential_header: Option<String>,
    /// The APIs that it speaks.
    pub apis: Option<Vec<Api>>,
    /// When its days end: `utc`, `rolling` or a time zone.
    pub day: Option<String>,
    /// It also enforces `rpm` in slices of this length. `0` turns the kind's pacing off.
    pub pacing: Option<Duration>,
    /// A model with `tpm` and no `rpm` gets this many requests a minute per 1,000 TPM. `0` turns that off.
    pub rpm_per_1000_tpm: Option<Decimal>,
    /// Whether `stream_options.include_usage` may be added to a request.
    pub stream_usage: Option<bool>,
    pub counts: CountsSpec,
    /// An account is what the provider meters: an organisation, project or workspace.
    pub accounts: BTreeMap<String, AccountSpec>,
    /// With `limits` and `models`, short for one account named `default`.
    pub keys: OneOrMany<EnvName>,
    pub limits: Option<LimitsSpec>,
    pub models: BTreeMap<String, ModelSpec>,
    /// By model name or pattern. Needed only under a `usd_*` limit.
    pub prices: BTreeMap<String, PriceSpec>,
}

/// What the provider counts against its token limits.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CountsSpec {
    pub input: Option<InputRule>,
    pub output: Option<OutputRule>,
    /// Whether input read from the prompt cache counts.
    pub cache_reads: Option<bool>,
    /// Each output token counts this many times.
    pub output_multiplier: Option<Decimal>,
    /// The cap that it charges up front when a request has none.
    pub assumed_cap: Option<Amount>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AccountSpec {
    /// Names of environment variables. The keys of one account share its limits.
    pub keys: OneOrMany<EnvName>,
    pub credential: Option<CredentialSource>,
    pub url: Option<String>,
    pub cluster: Option<String>,
    /// Where data is processed.
    pub region: Option<String>,
    /// Free labels for logs, the dashboard and refusals.
    pub scope: BTreeMap<String, String>,
    /// Across all models of this account.
    pub limits: LimitsSpec,
    pub ramp: Option<RampSpec>,
    /// By name or pattern. Leave out to serve every model, each with limits learned from the provider.
    pub models: BTreeMap<String, ModelSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CredentialSource {
    /// Another Envoy filter adds it.
    Envoy,
}

with_limits! {
    /// One model of one account. A pattern is one bucket for all that it matches.
    pub struct ModelSpec {
        /// The model behind a deployment name, which tells the tokenizer.
        pub base_model: Option<String>,
        pub region: Option<String>,
        /// The context window in tokens.
        pub context: Option<Amount>,
        /// Lowers a request's output cap.
        pub max_output: Option<Amount>,
        /// What it can do beyond text. Leave out if it can do everything.
        pub capabilities: Option<Vec<Capability>>,
        /// Each token counts this many times against the provider's limits.
        pub multiplier: Option<Decimal>,
        /// Whether cache reads count, where this model differs from its provider.
        pub cache_reads: Option<bool>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    Tools,
    StructuredOutput,
    Vision,
    Audio,
}

/// USD per million tokens.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PriceSpec {
    pub input: Decimal,
    /// Leave out for a model that generates nothing.
    pub output: Option<Decimal>,
    /// The default is the price of input.
    pub cache_read: Option<Decimal>,
    /// The default is the price of input.
    pub cache_write: Option<Decimal>,
}

impl ProviderSpec {
    /// The kind, which may be given by the provider's name.
    pub fn kind_or(&self, name: &str) -> Option<Kind> {
        self.kind.or_else(|| Kind::ALL.into_iter().find(|kind| kind.name() == name))
    }

    /// Writes the short form out as the account `default`, unless there are accounts already.
    pub fn expand(&mut self) {
        if self.accounts.is_empty() {
            let account = AccountSpec {
                keys: std::mem::take(&mut self.keys),
                limits: self.limits.take().unwrap_or_default(),
                models: std::mem::take(&mut self.models),
                ..AccountSpec::default()
            };
            self.accounts.insert("default".into(), account);
        }
    }
}
