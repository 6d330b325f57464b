//! The clusters of the providers, the sidecar and the inner hop.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use serde_json::{Value, json};
use sluice_governor::Policy;
use sluice_governor::policy::Endpoint;
use sluice_governor::spec::SidecarSpec;

use super::{HOP, PLENTY, extension, merged, socket, typed};

/// Below the minute after which many load balancers drop an idle connection.
const IDLE_TIMEOUT: &str = "50s";

/// Every cluster that the filter calls, but for those that the policy says exist already.
pub fn upstreams(policy: &Policy, ca_bundle: &Path) -> Vec<Value> {
    let ca_bundle = &ca_bundle.to_string_lossy();
    let endpoints = policy.accounts.iter().map(|account| &account.endpoint).filter(|endpoint| endpoint.generated);
    let distinct: BTreeMap<_, _> = endpoints.map(|endpoint| (&endpoint.cluster, endpoint)).collect();
    let quota = policy.sidecar().filter(|spec| spec.cluster.is_none()).map(|spec| sidecar(spec, ca_bundle));
    distinct.into_values().map(|endpoint| provider(endpoint, ca_bundle)).chain(quota).collect()
}

/// Leads from the outer hop to the inner one.
pub fn hop() -> Value {
    let address = json!({"envoy_internal_address": {"server_listener_name": HOP}});
    cluster(HOP, "STATIC", [address], http1())
}

fn provider(endpoint: &Endpoint, ca_bundle: &str) -> Value {
    let host = endpoint.host.as_str();
    let discovery = if is_ip(host) { "STATIC" } else { "LOGICAL_DNS" };
    let by_alpn = json!({"auto_config": {"http_protocol_options": {}, "http2_protocol_options": {}}});
    let protocol = if endpoint.tls { by_alpn } else { http1() };
    let mut cluster = cluster(&endpoint.cluster, discovery, [socket(host, endpoint.port)], protocol);
    // A model can think for longer than a NAT remembers a silent connection.
    cluster["upstream_connection_options"] = json!({"tcp_keepalive": {"keepalive_time": 60, "keepalive_interval": 15}});
    if endpoint.tls {
        let authorities = endpoint.ca_file.as_deref().unwrap_or(ca_bundle);
        cluster["transport_socket"] = tls(&[host], authorities, &["h2", "http/1.1"]);
    }
    cluster
}

fn sidecar(spec: &SidecarSpec, ca_bundle: &str) -> Value {
    let (hosts, ports): (Vec<&str>, Vec<u16>) = spec.addresses().into_iter().filter_map(host_and_port).unzip();
    let all_ips = hosts.iter().all(|host| is_ip(host));
    let http2 = json!({"explicit_http_config": {"http2_protocol_options": {
        // Each request that waits at the sidecar is one open call.
        "max_concurrent_streams": PLENTY,
        "connection_keepalive": {"interval": "5s", "timeout": "5s"},
    }}});
    let addresses = hosts.iter().zip(ports).map(|(host, port)| socket(host, port));
    let mut cluster = cluster(spec.cluster(), if all_ips { "STATIC" } else { "STRICT_DNS" }, addresses, http2);
    cluster["connect_timeout"] = "1s".into();
    if let Some(settings) = &spec.tls {
        let names = settings.server_name.as_deref().map_or(hosts.clone(), |name| vec![name]);
        cluster["transport_socket"] = tls(&names, settings.ca_file.as_deref().unwrap_or(ca_bundle), &["h2"]);
    }
    if all_ips && hosts.len() == 1 { cluster } else { merged(cluster, only_the_active_sidecar()) }
}

/// Standbys report `NOT_SERVING`. They get no call, even while none is active.
fn only_the_active_sidecar() -> Value {
    const INTERVAL: &str = "0.25s";
    json!({
        "health_checks": [{
            "grpc_health_check": {"authority": "sluice"},
            "interval": INTERVAL,
            "no_traffic_interval": INTERVAL,
            "timeout": "1s",
            "healthy_threshold": 1,
            // Only for time-outs: any other failure counts at once.
            "unhealthy_threshold": 2,
        }],
        "common_lb_config": {"healthy_panic_threshold": {"value": 0}},
        "close_connections_on_host_health_failure": true,
        "ignore_health_on_host_removal": true,
    })
}

fn cluster(name: &str, discovery: &str, addresses: impl IntoIterator<Item = Value>, protocol: Value) -> Value {
    const OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
    let endpoints: Value = addresses.into_iter().map(|address| json!({"endpoint": {"address": address}})).collect();
    let options = merged(protocol, json!({"common_http_protocol_options": {"idle_timeout": IDLE_TIMEOUT}}));
    let mut cluster = json!({
        "name": name,
        "type": discovery,
        "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": endpoints}]},
        // By default only three requests can be failing over at once.
        "circuit_breakers": {"thresholds": [{
            "max_connections": PLENTY, "max_pending_requests": PLENTY, "max_requests": PLENTY, "max_retries": PLENTY,
        }]},
        "typed_extension_protocol_options": {OPTIONS: typed(OPTIONS, options)},
    });
    if discovery != "STATIC" {
        cluster["dns_lookup_family"] = "V4_PREFERRED".into();
    }
    cluster
}

fn http1() -> Value {
    json!({"explicit_http_config": {"http_protocol_options": {}}})
}

/// Accepts a certificate from `authorities` for any of `names`.
fn tls(names: &[&str], authorities: &str, alpn: &[&str]) -> Value {
    let matcher = |name: &&str| match name.parse::<IpAddr>() {
        Ok(ip) => json!({"san_type": "IP_ADDRESS", "matcher": {"exact": ip}}),
        Err(_) => json!({"san_type": "DNS", "matcher": {"exact": name}}),
    };
    let mut context = json!({"common_tls_context": {
        "alpn_protocols": alpn,
        "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
        "validation_context": {
            "trusted_ca": {"filename": authorities},
            "match_typed_subject_alt_names": names.iter().map(matcher).collect::<Value>(),
        },
    }});
    if let Some(name) = names.iter().find(|name| !is_ip(name)) {
        context["sni"] = json!(name);
    }
    extension("envoy.transport_sockets.tls", "transport_sockets.tls.v3.UpstreamTlsContext", context)
}

fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}

fn is_ip(host: &str) -> bool {
    host.parse::<IpAddr>().is_ok()
}
