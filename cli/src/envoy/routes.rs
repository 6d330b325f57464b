//! The routes in front of the filter and behind it.

use serde_json::{Value, json};
use sluice_governor::spec::IdentityMethod;
use sluice_governor::wiring::{
    CLUSTER_HEADER, HOP_CLAIMS_HEADER, HOP_ID_HEADER, HOP_PREFIX, HOP_PRINCIPAL_HEADER, PRINCIPAL_SEPARATOR,
    RETRY_HEADER,
};

use super::{ADMIN, GATEWAY, HOP, METRICS, Settings, merged};

/// The identities that only the outer hop can see.
pub const STAMPED_IDENTITIES: [IdentityMethod; 2] = [IdentityMethod::Principal, IdentityMethod::Jwt];

/// Envoy would let a caller steer retries and time-outs with these. It drops all but the last by itself unless the
/// listener counts the caller as internal, and such a caller can still shorten its own time-out on Envoy 1.40.
const STEERING_HEADERS: [&str; 8] = [
    "x-envoy-max-retries",
    "x-envoy-retriable-header-names",
    "x-envoy-retriable-status-codes",
    "x-envoy-retry-grpc-on",
    "x-envoy-retry-on",
    "x-envoy-upstream-rq-per-try-timeout-ms",
    "x-envoy-upstream-rq-timeout-ms",
    "x-envoy-upstream-stream-duration-ms",
];

/// The outer hop's virtual host: stamps the request's id and these `identities`, and retries when the filter asks.
pub fn to_filter(settings: &Settings, identities: &[IdentityMethod]) -> Value {
    let claims = format!("%DYNAMIC_METADATA(envoy.filters.http.jwt_authn:{})%", settings.jwt_metadata);
    let principal = ["URI_SAN", "DNS_SAN", "SUBJECT"].map(|name| format!("%DOWNSTREAM_PEER_{name}%"));
    let principal = principal.join(PRINCIPAL_SEPARATOR);
    let mut stamps = vec![stamp(HOP_ID_HEADER, "%UNIQUE_ID%")];
    let mut removed = STEERING_HEADERS.to_vec();
    for (method, header, value) in [
        (IdentityMethod::Principal, HOP_PRINCIPAL_HEADER, &principal),
        (IdentityMethod::Jwt, HOP_CLAIMS_HEADER, &claims),
    ] {
        match identities.contains(&method) {
            true => stamps.push(stamp(header, value)),
            false => removed.push(header),
        }
    }
    let retries = json!({
        "retry_on": "retriable-headers",
        "retriable_headers": [{"name": RETRY_HEADER, "present_match": true}],
        "num_retries": settings.retries,
        "retry_back_off": {"base_interval": "0.001s"},
    });
    let route = merged(
        route(settings, json!({"cluster": HOP, "idle_timeout": settings.idle_timeout, "retry_policy": retries})),
        json!({
            "request_headers_to_add": stamps,
            "request_headers_to_remove": removed,
            "response_headers_to_remove": [RETRY_HEADER],
        }),
    );
    json!({"name": GATEWAY, "domains": ["*"], "routes": [route]})
}

/// Sends a request to the cluster that the filter chose. Any host matches, since the filter changes it.
pub fn to_providers(settings: &Settings, idle_timeout: &str) -> Value {
    const NAME: &str = "sluice_providers";
    // The filter drops every other header of Envoy's, but Envoy finds no route without `x-forwarded-proto`.
    let removed = json!({"request_headers_to_remove": [CLUSTER_HEADER, "x-forwarded-proto"]});
    let route =
        merged(route(settings, json!({"cluster_header": CLUSTER_HEADER, "idle_timeout": idle_timeout})), removed);
    table(NAME, json!({"name": NAME, "domains": ["*"], "routes": [route]}))
}

/// Passes on the one request to the admin interface that changes nothing and shows no policy.
pub fn to_metrics() -> Value {
    let route = json!({"match": {"path": "/stats/prometheus"}, "route": {"cluster": ADMIN}});
    table(METRICS, json!({"name": METRICS, "domains": ["*"], "routes": [route]}))
}

pub fn table(name: &str, virtual_host: Value) -> Value {
    json!({"name": name, "virtual_hosts": [virtual_host]})
}

fn stamp(header: &str, value: &str) -> Value {
    json!({
        "header": {"key": header, "value": format!("{HOP_PREFIX}{value}")},
        "append_action": "OVERWRITE_IF_EXISTS_OR_ADD",
    })
}

fn route(settings: &Settings, destination: Value) -> Value {
    let action = json!({
        "timeout": "0s",
        // Lets the filter answer 426, on which clients fall back to HTTP. Envoy itself would answer 403.
        "upgrade_configs": [{"upgrade_type": "websocket"}],
    });
    // The outer hop would send a body above its limit once, and never retry it.
    let limit = &settings.buffer_limit;
    json!({"match": {"prefix": "/"}, "route": merged(action, destination), "request_body_buffer_limit": limit})
}
