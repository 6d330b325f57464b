//! What an account allows and how it counts.

use serde::{Deserialize, Serialize};

/// An account's rules. The default allows everything.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    pub limits: Limits,
    pub metering: Metering,
    /// The length of a "minute": 60,000. Real-time tests shorten it.
    pub window_ms: u64,
    /// The length of a "day": 86,400,000.
    pub day_ms: u64,
    pub output_charge: OutputCharge,
    pub acceleration: Option<Acceleration>,
    pub cache: Option<PromptCache>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            metering: Metering::default(),
            window_ms: 60_000,
            day_ms: 86_400_000,
            output_charge: OutputCharge::default(),
            acceleration: None,
            cache: None,
        }
    }
}

/// An account's limits, shared by all its models. One left out does not apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub rpm: Option<u64>,
    pub tpm: Option<u64>,
    pub input_tpm: Option<u64>,
    pub output_tpm: Option<u64>,
    pub rpd: Option<u64>,
    pub tpd: Option<u64>,
    pub concurrency: Option<u64>,
}

/// The name of a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Rpm,
    Tpm,
    InputTpm,
    OutputTpm,
    Rpd,
    Tpd,
    Concurrency,
    Acceleration,
}

/// How use is forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metering {
    /// A charge counts for exactly one window.
    #[default]
    Sliding,
    /// A bucket as deep as the limit starts full and refills evenly, by the limit each window.
    Bucket,
    /// The count restarts whenever the time is a multiple of the window.
    Fixed,
}

/// When output is charged. Input is always charged on arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputCharge {
    #[default]
    OnCompletion,
    AsGenerated,
    /// The call's output cap is charged on arrival and corrected at the end.
    CapUpFront,
}

/// The tokens of one fixed window may be at most `max(floor, factor × the previous window's)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acceleration {
    pub floor: u64,
    pub factor: f64,
}

/// A call reads from the cache as many tokens as its conversation's last call sent, if that was within `ttl_ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PromptCache {
    /// Five minutes by default.
    pub ttl_ms: u64,
    /// Cache reads count against no limit.
    pub exempt: bool,
}

impl Default for PromptCache {
    fn default() -> Self {
        Self { ttl_ms: 300_000, exempt: false }
    }
}
