//! Profiles, their fallbacks and their rollouts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amount, Decimal, Duration, Fraction, LimitsSpec, OneOrMany, TextOr};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProfileSpec {
    /// `provider/model`, split at the first slash. The best score wins.
    pub targets: OneOrMany<TextOr<TargetSpec>>,
    /// Tried in order when the targets are out of quota or failing.
    pub fallback: OneOrMany<TextOr<TargetSpec>>,
    pub limits: LimitsSpec,
    pub rollout: Option<RolloutSpec>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TargetSpec {
    /// `provider/model`.
    pub target: String,
    /// One account of the provider. The default is all that have the model.
    pub account: Option<String>,
    /// A higher tier takes at once what the lower ones have no room for. The default is 1.
    pub tier: Option<Amount>,
    /// Splits the traffic of a tier in proportion to weight times score.
    pub weight: Option<Decimal>,
    /// What differs from the profile's usual targets. It is used only for a class that accepts all of these.
    #[serde(default)]
    pub changes: Vec<Change>,
}

impl TextOr<TargetSpec> {
    pub fn to_target(&self) -> TargetSpec {
        match self {
            TextOr::Text(target) => TargetSpec { target: target.clone(), ..TargetSpec::default() },
            TextOr::Full(target) => target.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Quality,
    Context,
    Tools,
    StructuredOutput,
    Residency,
    Retention,
    Cost,
    Latency,
}

/// Moves a profile's traffic to another target over time. The old targets take what the new one cannot.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RolloutSpec {
    pub to: TextOr<TargetSpec>,
    /// How long it takes to reach `percent`.
    pub over: Duration,
    /// Where it stops. The default is 100%.
    pub percent: Option<Fraction>,
    /// Move only these tenants.
    #[serde(default)]
    pub tenants: Vec<String>,
    /// Move only requests whose path starts with one of these.
    #[serde(default)]
    pub routes: Vec<String>,
    #[serde(default)]
    pub pause_when: PauseSpec,
}

/// Thresholds over the last minute of moved requests. Passing one pauses the rollout.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PauseSpec {
    /// The part that the new target answered with a 429. The default is 5%.
    pub rate_limited: Option<Fraction>,
    /// The part that the new target did not serve, for any reason. The default is 10%.
    pub fallback: Option<Fraction>,
    /// Requests waiting for the profile.
    pub queue_depth: Option<Amount>,
    /// Time to the new target's first byte.
    pub p95_latency: Option<Duration>,
}
