//! The listeners of both wirings.

use std::net::SocketAddr;

use serde_json::{Value, json};
use sluice_governor::Policy;

use super::{GATEWAY, HOP, Site, buffer_limit, extension, filter, merged, routes, socket};

/// Takes callers' requests to the filter, and tries again when it asks.
pub fn outer_hop(address: SocketAddr, virtual_host: Value) -> Value {
    gateway(address, connection_manager(GATEWAY, virtual_host, None))
}

/// Hosts the filter behind [`outer_hop`].
pub fn inner_hop(policy: &Policy, site: &Site) -> Value {
    let options = json!({
        "codec_type": "HTTP1",
        // Room for what the outer hop stamps. Only its cluster closes idle connections, so the two never race.
        "max_request_headers_kb": 128,
        "common_http_protocol_options": {"max_headers_count": 128, "idle_timeout": "0s"},
    });
    let manager = merged(filtering_manager(HOP, policy, site), options);
    let buffer = buffer_limit(policy);
    merged(listener(HOP, manager), json!({"internal_listener": {}, "per_connection_buffer_limit_bytes": buffer}))
}

/// Hosts the filter for callers directly: cheaper, but without failover.
pub fn only_hop(policy: &Policy, site: &Site) -> Value {
    // Envoy 1.36 buffers an HTTP/1.1 body up to the connection's limit, and an HTTP/2 body up to the stream's window.
    let buffer = buffer_limit(policy);
    let windows = json!({"initial_stream_window_size": buffer, "initial_connection_window_size": 2 * buffer});
    let manager = merged(filtering_manager(GATEWAY, policy, site), json!({"http2_protocol_options": windows}));
    merged(gateway(site.listen, manager), json!({"per_connection_buffer_limit_bytes": buffer}))
}

fn gateway(address: SocketAddr, manager: Value) -> Value {
    // The direction lets it be drained while the inner hop still takes retries.
    let fields = json!({"address": socket(address.ip(), address.port()), "traffic_direction": "INBOUND"});
    merged(listener(GATEWAY, manager), fields)
}

fn listener(name: &str, manager: Value) -> Value {
    let manager = extension(
        "envoy.filters.network.http_connection_manager",
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        manager,
    );
    json!({"name": name, "filter_chains": [{"filters": [manager]}]})
}

fn filtering_manager(name: &str, policy: &Policy, site: &Site) -> Value {
    let mut manager = connection_manager(name, routes::to_providers(policy), Some(filter::wasm(policy, &site.module)));
    if let Some(path) = &site.access_log {
        manager["access_log"] = json!([filter::access_log(path)]);
    }
    manager
}

fn connection_manager(name: &str, virtual_host: Value, filter: Option<Value>) -> Value {
    let router = extension(
        "envoy.filters.http.router",
        "filters.http.router.v3.Router",
        json!({"suppress_envoy_headers": true, "dynamic_stats": false}),
    );
    json!({
        "stat_prefix": name,
        "generate_request_id": false,
        "route_config": {"name": virtual_host["name"], "virtual_hosts": [virtual_host]},
        "http_filters": filter.into_iter().chain([router]).collect::<Value>(),
    })
}
