//! Who calls: the organisation, tenants, teams, keys, and the classes of their requests.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amount, Bytes, Change, Decimal, Duration, Fraction, LimitsSpec, OneOrMany, RampSpec, TextOr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IdentityMethod {
    ApiKey,
    /// A header that a trusted hop sets.
    Header,
    /// Claims that Envoy's `jwt_authn` verified.
    Jwt,
    /// The peer's mTLS or SPIFFE identity.
    Principal,
    /// Everybody who can connect may call.
    None,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OrganizationSpec {
    pub limits: LimitsSpec,
    /// The profiles and models that anyone may use, by name or pattern.
    pub profiles: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TenantSpec {
    #[serde(rename = "match")]
    pub matches: OneOrMany<MatchSpec>,
    /// Its guaranteed part of each provider limit that it may use; lent out while idle.
    pub share: Option<Fraction>,
    /// Its claim on idle capacity. The default is its share in percent, or 1.
    pub weight: Option<Decimal>,
    pub limits: LimitsSpec,
    pub ramp: Option<RampSpec>,
    /// Inherited downwards. The default is `interactive`.
    pub class: Option<String>,
    /// The profiles and models that it may use, by name or pattern.
    pub profiles: Option<Vec<String>>,
    /// It uses only targets in these regions, whatever else happens.
    pub regions: Option<Vec<String>>,
    /// `provider/account`: it may refer to any state stored there, also what it did not create through Sluice.
    pub stored_state: Option<String>,
    pub api_keys: BTreeMap<String, KeySpec>,
    pub teams: BTreeMap<String, TeamSpec>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TeamSpec {
    #[serde(rename = "match")]
    pub matches: OneOrMany<MatchSpec>,
    /// Its guaranteed part of its tenant's share and limits.
    pub share: Option<Fraction>,
    pub weight: Option<Decimal>,
    pub limits: LimitsSpec,
    pub ramp: Option<RampSpec>,
    pub class: Option<String>,
    pub profiles: Option<Vec<String>>,
    pub end_users: Option<EndUsersSpec>,
    pub api_keys: BTreeMap<String, KeySpec>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeySpec {
    /// From `sluice key new`.
    pub sha256: String,
    #[serde(default)]
    pub limits: LimitsSpec,
    pub ramp: Option<RampSpec>,
    pub class: Option<String>,
    pub profiles: Option<Vec<String>>,
}

/// All that is given must match. `*` stands for any text.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MatchSpec {
    pub principal: Option<String>,
    /// By claim name; `a.b` reaches into an object, and a list matches by any item.
    pub claims: BTreeMap<String, String>,
    /// The value of `identity_header`, or values by header name.
    pub header: Option<TextOr<BTreeMap<String, String>>>,
}

/// Limits for each end user of a team. Requests that name no user share one set.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EndUsersSpec {
    pub by: EndUserSource,
    /// With `by: header`, its name. The default is `x-sluice-user`.
    pub header: Option<String>,
    pub limits: LimitsSpec,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EndUserSource {
    /// The `user` field of the request.
    #[default]
    User,
    Header,
    JwtSubject,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClassSpec {
    /// 1 goes first.
    pub priority: Option<Amount>,
    /// How long a request may wait for quota.
    pub max_wait: Option<Duration>,
    /// The changes that a fallback or rollout may bring.
    pub accepts: Vec<Change>,
    pub queue: QueueSpec,
    /// Its guaranteed part of each provider limit.
    pub share: Option<Fraction>,
    pub limits: LimitsSpec,
    pub ramp: Option<RampSpec>,
}

/// How much of a class may wait in one Envoy.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct QueueSpec {
    /// The default is 2,000.
    pub max_requests: Option<Amount>,
    /// The default is 256MiB.
    pub max_bytes: Option<Bytes>,
}
