//! Limits and ramps, which every level takes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amount, Decimal, Duration, Fraction};

/// Declares a struct that has the limit fields beside its own. `#[serde(flatten)]` would let unknown fields pass.
macro_rules! with_limits {
    ($(#[$meta:meta])* pub struct $name:ident { $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            /// Requests in any 60 seconds.
            pub rpm: Option<Amount>,
            /// Requests a day.
            pub rpd: Option<Amount>,
            /// Input and output tokens in any 60 seconds.
            pub tpm: Option<Amount>,
            /// Input and output tokens a day.
            pub tpd: Option<Amount>,
            pub input_tpm: Option<Amount>,
            pub output_tpm: Option<Amount>,
            /// Requests in flight.
            pub concurrency: Option<Amount>,
            pub usd_per_day: Option<Decimal>,
            pub usd_per_month: Option<Decimal>,
            /// A streamed reply is ended after this long.
            pub max_stream_duration: Option<Duration>,
            /// Any other sliding windows.
            pub windows: Option<Vec<WindowSpec>>,
            /// When days and months end: `utc`, `rolling` or a time zone such as `America/Los_Angeles`.
            pub day: Option<String>,
            $($(#[$field_meta])* pub $field: $type,)*
        }

        impl $name {
            /// These limits, with those of `base` where none is set.
            pub fn limits_over(&self, base: &LimitsSpec) -> LimitsSpec {
                LimitsSpec {
                    rpm: self.rpm.or(base.rpm),
                    rpd: self.rpd.or(base.rpd),
                    tpm: self.tpm.or(base.tpm),
                    tpd: self.tpd.or(base.tpd),
                    input_tpm: self.input_tpm.or(base.input_tpm),
                    output_tpm: self.output_tpm.or(base.output_tpm),
                    concurrency: self.concurrency.or(base.concurrency),
                    usd_per_day: self.usd_per_day.or(base.usd_per_day),
                    usd_per_month: self.usd_per_month.or(base.usd_per_month),
                    max_stream_duration: self.max_stream_duration.or(base.max_stream_duration),
                    windows: self.windows.clone().or_else(|| base.windows.clone()),
                    day: self.day.clone().or_else(|| base.day.clone()),
                }
            }
        }
    };
}
pub(super) use with_limits;

with_limits! {
    /// Ceilings. A request must fit all of them.
    pub struct LimitsSpec {}
}

/// Limits over a sliding window of any length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WindowSpec {
    pub per: Duration,
    pub requests: Option<Amount>,
    pub tokens: Option<Amount>,
    pub input_tokens: Option<Amount>,
    pub output_tokens: Option<Amount>,
    pub usd: Option<Decimal>,
}

/// A cap on growth: each period may use the starting amount, or the last period's use plus `growth` if that is more.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RampSpec {
    /// Requests in the first period.
    pub requests: Option<Amount>,
    /// Tokens in the first period.
    pub tokens: Option<Amount>,
    /// The default is 50%.
    pub growth: Option<Fraction>,
    /// The period. The default is 1m.
    pub per: Option<Duration>,
}
