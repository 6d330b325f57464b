//! The server's configuration, and the `simulate` object that steers one reply.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::account::Rules;

/// ```json
/// {"listen": "127.0.0.1:0",
///  "accounts": {"a": {"key": "sk-a",
///                     "rules": {"limits": {"tpm": 100000}, "metering": "bucket", "window_ms": 5000},
///                     "simulate": {"event_gap_ms": 10}}}}
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// A free loopback port by default.
    pub listen: SocketAddr,
    /// By name.
    pub accounts: BTreeMap<String, AccountConfig>,
    /// How many received requests are kept: 100, and fewer once their bodies pass 128 MiB.
    pub keep_requests: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 0).into(), accounts: BTreeMap::new(), keep_requests: 100 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AccountConfig {
    /// The API key; the account's name by default. With `""` the account serves requests that carry no key.
    pub key: Option<String>,
    pub rules: Rules,
    /// Send the limit and remaining headers: true. A 429 states its wait either way.
    pub limit_headers: bool,
    /// The defaults for every reply.
    pub simulate: Simulate,
}

impl Default for AccountConfig {
    fn default() -> Self {
        Self { key: None, rules: Rules::default(), limit_headers: true, simulate: Simulate::default() }
    }
}

/// How to reply. The account's defaults are overridden by the request body's top-level `"simulate"` object, and that
/// by the account's fault.
///
/// An "event" is any event of a stream, the opening ones too. The `*_after_events` fields act on streams only, at the
/// latest just before the last event, and the call counts as aborted with the output sent so far.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Simulate {
    /// Tokens to generate, cut to the request's cap and to a million: 16.
    pub output_tokens: u64,
    /// Input tokens to charge and report, instead of counting the prompt.
    pub input_tokens: Option<u32>,
    /// Input tokens to report as cache reads, instead of asking the prompt cache.
    pub cached_tokens: Option<u64>,
    /// The wait between admission and the response headers.
    pub first_byte_ms: u64,
    /// The wait before each text event. A reply that is not streamed takes as long in all.
    pub event_gap_ms: u64,
    /// 8.
    pub tokens_per_event: u64,
    /// Report no usage, though it is charged.
    pub omit_usage: bool,
    /// Admit the call and never answer.
    pub hang: bool,
    /// Drop the connection (on HTTP/2, the stream) without an answer. Nothing is charged or counted.
    pub reset: bool,
    pub hang_after_events: Option<usize>,
    pub reset_after_events: Option<usize>,
    /// End the 200 stream with an error event.
    pub error_after_events: Option<usize>,
    /// That event's data; the API's rate-limit error by default.
    pub error: Option<Value>,
    /// Send this instead of an answer. Nothing is charged or counted.
    pub reply: Option<Verbatim>,
}

impl Default for Simulate {
    fn default() -> Self {
        Self {
            output_tokens: 16,
            input_tokens: None,
            cached_tokens: None,
            first_byte_ms: 0,
            event_gap_ms: 0,
            tokens_per_event: 8,
            omit_usage: false,
            hang: false,
            reset: false,
            hang_after_events: None,
            reset_after_events: None,
            error_after_events: None,
            error: None,
            reply: None,
        }
    }
}

/// A reply given byte for byte.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Verbatim {
    /// 200.
    pub status: u16,
    /// `content-type` is `application/json` unless it is given.
    pub headers: BTreeMap<String, String>,
    /// A string is sent as it is, anything else as JSON.
    pub body: Value,
    /// Sizes in bytes, repeated until the body is sent, `event_gap_ms` apart. With none, it goes in one piece.
    pub chunks: Vec<std::num::NonZeroUsize>,
}

impl Default for Verbatim {
    fn default() -> Self {
        Self { status: 200, headers: BTreeMap::new(), body: "".into(), chunks: Vec::new() }
    }
}

/// A [`Simulate`] object forced on an account's next `times` requests, or on all of them:
/// `{"times": 2, "reply": {"status": 503}}`, `{"reset": true}`, `{"hang": true}`.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Fault {
    pub times: Option<u64>,
    #[serde(flatten)]
    pub simulate: Value,
}

/// `base` with the fields that `patch` names replaced, at any depth.
pub(super) fn patched<T: Serialize + DeserializeOwned>(base: &T, patch: &Value) -> serde_json::Result<T> {
    fn merge(base: &mut Value, patch: &Value) {
        match (base, patch) {
            (Value::Object(base), Value::Object(patch)) => {
                for (name, value) in patch {
                    merge(base.entry(name).or_insert(Value::Null), value);
                }
            }
            (base, _) => *base = patch.clone(),
        }
    }
    let mut value = serde_json::to_value(base)?;
    merge(&mut value, patch);
    serde_json::from_value(value)
}
