//! The defaults, units and constants with which the chart reads a policy. Each is asked of the code that owns it.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sluice_governor::spec::{Amount, Bytes, Duration};
use sluice_governor::wiring::{METRIC_LABELS, READY_PATH};
use sluice_governor::{Kind, Policy};

use super::pieces::{ADMIN, GATEWAY, METRICS};
use crate::envoy::{self, BUFFER_MARGIN, GATEWAY as GATEWAY_NAME, SILENCE_MARGIN};

pub fn table() -> Result<Value> {
    let policy = Policy::parse("{identity: none, providers: {ollama: {}}}")?;
    let waits = policy.classes.iter().map(|class| (&*class.name, json!({"max_wait": Duration(class.max_wait)})));
    Ok(json!({
        "policy": {
            "classes": waits.collect::<Value>(),
            "failover": policy.failover,
            "failover_timeout": Duration(policy.failover_timeout),
            "idle_timeout": Duration(policy.idle_timeout),
            "jwt_metadata": policy.identities.jwt_metadata,
            "max_attempts": policy.max_attempts,
            "max_body": policy.max_body,
        },
        "urls": Kind::ALL.into_iter().filter_map(|kind| Some((kind.name(), kind.row().url?))).collect::<Value>(),
        "units": {
            "amount": units(&[""], |Amount(count)| count)?,
            "bytes": units(&["", "B", "kB", "KB", "MB", "GB", "Ki", "KiB", "Mi", "MiB", "GiB"], |Bytes(size)| size)?,
            "duration": units(&["ms", "s", "m", "h", "d"], |Duration(span)| span.0)?,
        },
        "bufferMargin": BUFFER_MARGIN,
        "silenceMargin": SILENCE_MARGIN.0,
        "caBundle": envoy::USUAL_CA_BUNDLE,
        "gatewayName": GATEWAY_NAME,
        "metricLabels": METRIC_LABELS,
        "ports": {"gateway": GATEWAY.port(), "admin": ADMIN.port(), "metrics": METRICS.port()},
        "readyPath": READY_PATH,
    }))
}

/// What one of each unit is worth to the policy's own parser.
fn units<T: DeserializeOwned>(names: &[&str], worth: impl Fn(T) -> u64) -> Result<Value> {
    names.iter().map(|name| Ok((*name, worth(serde_json::from_value(json!(format!("1{name}")))?)))).collect()
}
