//! What operators changed at run time. It is laid over whichever version of the policy a proxy runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::spec::LimitsSpec;

/// Scopes are named by [`crate::Scope::key`]. An entry for a scope that the policy lacks has no effect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    pub paused: BTreeSet<String>,
    /// Each field that is set replaces the policy's.
    pub limits: BTreeMap<String, LimitsSpec>,
    /// Teams made at run time, as `team/TENANT/TEAM`.
    pub teams: BTreeSet<String>,
    /// The SHA-256 digests, in hex, that open `key/TENANT/KEY` or `key/TENANT/TEAM/KEY`. An entry creates the key or
    /// replaces the policy's digest; with no digests it revokes the key.
    pub keys: BTreeMap<String, Vec<String>>,
}
