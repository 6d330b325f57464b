//! What the listeners and routes take from a policy.

use serde_json::Value;
use sluice_governor::{Policy, Span};

/// Above the largest body, so that the filter's explained 413 comes before Envoy's bare one.
pub const BUFFER_MARGIN: u64 = 1 << 20;
/// The filter keeps the real deadlines. Envoy's ends only a stream that a dead VM left behind.
pub const SILENCE_MARGIN: Span = Span::MINUTE;

/// Numbers are plain values, so that the chart can put a placeholder in their place.
pub struct Settings {
    pub buffer_limit: Value,
    pub connection_window: Value,
    pub idle_timeout: String,
    pub retries: Value,
    pub jwt_metadata: String,
}

impl Settings {
    pub fn of(policy: &Policy) -> Settings {
        let buffer_limit = policy.max_body + BUFFER_MARGIN;
        let longest_silence = policy.longest_wait() + policy.failover_timeout + policy.idle_timeout + SILENCE_MARGIN;
        Settings {
            buffer_limit: buffer_limit.into(),
            connection_window: (2 * buffer_limit).into(),
            idle_timeout: format!("{}s", longest_silence.0.div_ceil(1000)),
            retries: (policy.max_attempts - 1).into(),
            jwt_metadata: policy.identities.jwt_metadata.clone(),
        }
    }
}
