//! The listeners of both wirings.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{GATEWAY, HOP, METRICS, Settings, extension, merged, routes, socket};

/// What the connection manager that hosts the filter is made of.
pub struct Filtering<'a> {
    pub settings: &'a Settings,
    pub filter: Value,
    /// A list of access logs.
    pub logs: Value,
}

/// Takes callers' requests to the filter, and tries again when it asks.
pub fn outer_hop(address: SocketAddr, virtual_host: Value) -> Value {
    gateway(address, connection_manager(GATEWAY, routes::table(GATEWAY, virtual_host), None))
}

/// Hosts the filter behind [`outer_hop`].
pub fn inner_hop(filtering: &Filtering) -> Value {
    let options = json!({
        "codec_type": "HTTP1",
        // Room for what the outer hop stamps. Only its cluster closes idle connections, so the two never race.
        "max_request_headers_kb": 128,
        "common_http_protocol_options": {"max_headers_count": 128, "idle_timeout": "0s"},
        // The outer hop's timer ends the stream here too.
        "stream_idle_timeout": "0s",
    });
    let manager = merged(filtering_manager(HOP, filtering, "0s"), options);
    let buffer = &filtering.settings.buffer_limit;
    merged(listener(HOP, manager), json!({"internal_listener": {}, "per_connection_buffer_limit_bytes": buffer}))
}

/// Hosts the filter for callers directly: cheaper, but without failover.
pub fn only_hop(address: SocketAddr, filtering: &Filtering) -> Value {
    // Envoy 1.36 buffers an HTTP/1.1 body up to the connection's limit, and an HTTP/2 body up to the stream's window.
    let Settings { buffer_limit: buffer, connection_window, idle_timeout, .. } = filtering.settings;
    let windows = json!({"initial_stream_window_size": buffer, "initial_connection_window_size": connection_window});
    let manager =
        merged(filtering_manager(GATEWAY, filtering, idle_timeout), json!({"http2_protocol_options": windows}));
    merged(gateway(address, manager), json!({"per_connection_buffer_limit_bytes": buffer}))
}

/// Serves Prometheus, so that the admin interface can stay on loopback.
pub fn metrics(address: SocketAddr) -> Value {
    let listener = listener(METRICS, connection_manager(METRICS, routes::to_metrics(), None));
    merged(listener, json!({"address": socket(address.ip(), address.port())}))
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

fn filtering_manager(name: &str, Filtering { settings, filter, logs }: &Filtering, idle_timeout: &str) -> Value {
    let routes = routes::to_providers(settings, idle_timeout);
    merged(connection_manager(name, routes, Some(filter.clone())), json!({"access_log": logs}))
}

fn connection_manager(name: &str, routes: Value, filter: Option<Value>) -> Value {
    let router = extension(
        "envoy.filters.http.router",
        "filters.http.router.v3.Router",
        json!({"suppress_envoy_headers": true, "dynamic_stats": false}),
    );
    json!({
        "stat_prefix": name,
        "generate_request_id": false,
        "route_config": routes,
        "http_filters": filter.into_iter().chain([router]).collect::<Value>(),
    })
}
