//! All of Envoy's configuration, as small pieces that make up a bootstrap or fragments for an existing one.
//!
//! ```text
//! two hops:  caller ─ gateway listener ─ retrying route ─ internal listener ─ filter ─ provider
//! one hop:   caller ─ gateway listener ─ filter ─ provider
//! ```
//!
//! With two hops every attempt is a fresh request to the filter, which is what makes failover possible.

pub mod clusters;
pub mod filter;
pub mod listeners;
pub mod routes;
mod yaml;

use std::net::SocketAddr;
use std::path::PathBuf;

use serde_json::{Value, json};
use sluice_governor::wiring::METRIC_LABELS;
use sluice_governor::{Policy, Span};

pub use yaml::to_yaml;

/// The listener that callers reach, its routes and its statistics.
pub const GATEWAY: &str = "sluice_gateway";
/// The internal listener that hosts the filter, its statistics and the cluster that leads to it.
pub const HOP: &str = "sluice_hop";

/// Where Debian, Alpine, and the images of Envoy and Istio keep the public certificate authorities.
pub const USUAL_CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// For Envoy's own counts of connections and requests, which must never be what refuses a call.
const PLENTY: u32 = 1_000_000;

/// What the configuration needs to know of the machine that Envoy runs on.
#[derive(Clone)]
pub struct Site {
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub module: PathBuf,
    pub ca_bundle: PathBuf,
    /// `-` is standard output.
    pub access_log: Option<PathBuf>,
}

pub fn bootstrap(policy: &Policy, site: &Site) -> Value {
    let mut clusters = clusters::upstreams(policy, &site.ca_bundle);
    let listeners = if policy.failover {
        clusters.push(clusters::hop());
        let host = routes::to_filter(policy, &policy.identities.methods);
        vec![listeners::outer_hop(site.listen, host), listeners::inner_hop(policy, site)]
    } else {
        vec![listeners::only_hop(policy, site)]
    };
    json!({
        "admin": {"address": socket(site.admin.ip(), site.admin.port())},
        "bootstrap_extensions": [internal_listeners()],
        "overload_manager": {"resource_monitors": [extension(
            "envoy.resource_monitors.global_downstream_max_connections",
            "resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig",
            json!({"max_active_downstream_connections": PLENTY}),
        )]},
        "static_resources": {"listeners": listeners, "clusters": clusters},
        "stats_config": {
            "stats_tags": stats_tags(),
            // They would only repeat those of the hop's connection manager.
            "stats_matcher": {"exclusion_list": {"patterns": [
                {"prefix": format!("cluster.{HOP}.")},
                {"prefix": format!("listener.envoy_internal_{HOP}.")},
            ]}},
        },
    })
}

/// The pieces for an Envoy that has other work. They always have two hops, so the filter sees no other traffic, and
/// they pass on every kind of identity, so the policy can change without them.
pub fn fragments(policy: &Policy, site: &Site) -> Value {
    let mut clusters = clusters::upstreams(policy, &site.ca_bundle);
    clusters.push(clusters::hop());
    json!({
        "bootstrap_extensions": [internal_listeners()],
        "static_resources": {"listeners": [listeners::inner_hop(policy, site)], "clusters": clusters},
        "stats_config": {"stats_tags": stats_tags()},
        "virtual_hosts": [routes::to_filter(policy, &routes::STAMPED_IDENTITIES)],
    })
}

fn internal_listeners() -> Value {
    extension("envoy.bootstrap.internal_listener", "bootstrap.internal_listener.v3.InternalListener", json!({}))
}

/// Turns each `LABEL=.=VALUE;.;` in a metric's name into a label, as Istio's `extraStatTags` does.
fn stats_tags() -> Value {
    METRIC_LABELS.map(|label| json!({"tag_name": label, "regex": format!(r"({label}=\.=(.*?);\.;)")})).into()
}

/// A protobuf `Any`.
pub fn typed(message: &str, fields: Value) -> Value {
    merged(json!({"@type": format!("type.googleapis.com/{message}")}), fields)
}

fn extension(name: &str, message: &str, fields: Value) -> Value {
    json!({"name": name, "typed_config": typed(&format!("envoy.extensions.{message}"), fields)})
}

/// One object with the fields of both.
fn merged(mut base: Value, more: Value) -> Value {
    if let (Value::Object(base), Value::Object(more)) = (&mut base, more) {
        base.extend(more);
    }
    base
}

fn socket(host: impl ToString, port: u16) -> Value {
    json!({"socket_address": {"address": host.to_string(), "port_value": port}})
}

fn seconds(span: Span) -> String {
    format!("{}s", span.0.div_ceil(1000))
}

/// Above the largest body, so that the filter's explained 413 comes before Envoy's bare one.
fn buffer_limit(policy: &Policy) -> u64 {
    policy.max_body + (1 << 20)
}
