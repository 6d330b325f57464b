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
mod settings;
mod yaml;

use std::net::SocketAddr;
use std::path::PathBuf;

use serde_json::{Value, json};
use sluice_governor::Policy;
use sluice_governor::wiring::{METRIC_LABELS, UNLOGGED};

use listeners::Filtering;
pub use settings::{BUFFER_MARGIN, SILENCE_MARGIN, Settings};
pub use sluice_governor::wiring::HOP;
pub use yaml::to_yaml;

/// The listener that callers reach, its routes and its statistics.
pub const GATEWAY: &str = "sluice_gateway";
/// The listener that Prometheus reaches, and the cluster behind it.
const METRICS: &str = "sluice_metrics";
const ADMIN: &str = "sluice_admin";

/// Where Debian, Alpine, and the images of Envoy and Istio keep the public certificate authorities.
pub const USUAL_CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// For Envoy's own counts of connections and requests, which must never be what refuses a call.
const PLENTY: u32 = 1_000_000;

/// What the configuration needs to know of the machine that Envoy runs on.
#[derive(Clone)]
pub struct Site {
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub metrics: Option<SocketAddr>,
    pub module: PathBuf,
    pub ca_bundle: PathBuf,
    /// `-` is standard output.
    pub access_log: Option<PathBuf>,
    /// Nobody can add an access log of their own to the configuration.
    pub is_final: bool,
}

impl Site {
    fn filtering<'a>(&self, policy: &Policy, settings: &'a Settings) -> Filtering<'a> {
        let logs = self.access_log.iter().map(|path| filter::access_log(path)).collect();
        let mut filter = filter::wasm(policy, &self.module);
        if self.is_final && self.access_log.is_none() {
            filter["typed_config"]["config"]["root_id"] = UNLOGGED.into();
        }
        Filtering { settings, filter, logs }
    }
}

pub fn bootstrap(policy: &Policy, site: &Site) -> Value {
    let settings = Settings::of(policy);
    let filtering = site.filtering(policy, &settings);
    let mut clusters = clusters::upstreams(policy, &site.ca_bundle);
    let mut listeners = if policy.failover {
        clusters.push(clusters::hop());
        let host = routes::to_filter(&settings, &policy.identities.methods);
        vec![listeners::outer_hop(site.listen, host), listeners::inner_hop(&filtering)]
    } else {
        vec![listeners::only_hop(site.listen, &filtering)]
    };
    if let Some(address) = site.metrics {
        listeners.push(listeners::metrics(address));
        clusters.push(clusters::admin(site.admin));
    }
    bootstrap_around(site.admin, listeners.into(), clusters.into())
}

pub fn bootstrap_around(admin: SocketAddr, listeners: Value, clusters: Value) -> Value {
    json!({
        "admin": {"address": socket(admin.ip(), admin.port())},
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
    let settings = Settings::of(policy);
    let listener = listeners::inner_hop(&site.filtering(policy, &settings));
    let mut clusters = clusters::upstreams(policy, &site.ca_bundle);
    clusters.push(clusters::hop());
    json!({
        "bootstrap_extensions": [internal_listeners()],
        "static_resources": {"listeners": [listener], "clusters": clusters},
        "stats_config": {"stats_tags": stats_tags()},
        "virtual_hosts": [routes::to_filter(&settings, &routes::STAMPED_IDENTITIES)],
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

fn socket(host: impl ToString, port: impl Into<Value>) -> Value {
    json!({"socket_address": {"address": host.to_string(), "port_value": port.into()}})
}
