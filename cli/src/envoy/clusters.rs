//! The clusters of the providers, the sidecar, the inner hop and the admin interface.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use serde_json::{Value, json};
use sluice_governor::Policy;
use sluice_governor::policy::Endpoint;
use sluice_governor::spec::{SidecarSpec, host_and_port};

use super::{ADMIN, HOP, PLENTY, extension, merged, socket, typed};

/// Below the minute after which many load balancers drop an idle connection.
const IDLE_TIMEOUT: &str = "50s";

#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub text: &'a str,
    pub is_ip: bool,
}

impl<'a> Host<'a> {
    fn new(text: &'a str) -> Self {
        Host { text, is_ip: text.parse::<IpAddr>().is_ok() }
    }
}

/// Accepts a certificate from the file `authorities` for any of `names`.
pub struct Trust<'a> {
    pub names: Vec<Host<'a>>,
    pub authorities: &'a str,
}

/// Every cluster that the filter calls, but for those that the policy says exist already.
pub fn upstreams(policy: &Policy, ca_bundle: &Path) -> Vec<Value> {
    let ca_bundle = &ca_bundle.to_string_lossy();
    let endpoints = policy.accounts.iter().map(|account| &account.endpoint).filter(|endpoint| endpoint.generated);
    let distinct: BTreeMap<_, _> = endpoints.map(|endpoint| (&endpoint.cluster, endpoint)).collect();
    let quota = policy.sidecar().filter(|spec| spec.cluster.is_none()).map(|spec| sidecar_of(spec, ca_bundle));
    distinct.into_values().map(|endpoint| provider_at(endpoint, ca_bundle)).chain(quota).collect()
}

/// Leads from the outer hop to the inner one.
pub fn hop() -> Value {
    let address = json!({"envoy_internal_address": {"server_listener_name": HOP}});
    cluster(HOP, "STATIC", [address], http1())
}

/// Leads from the metrics listener to the admin interface.
pub fn admin(address: SocketAddr) -> Value {
    cluster(ADMIN, "STATIC", [socket(address.ip(), address.port())], http1())
}

fn provider_at(endpoint: &Endpoint, ca_bundle: &str) -> Value {
    let authorities = endpoint.tls.then(|| endpoint.ca_file.as_deref().unwrap_or(ca_bundle));
    provider(&endpoint.cluster, Host::new(&endpoint.host), endpoint.port.into(), authorities)
}

/// With `authorities`, over TLS.
pub fn provider(name: &str, host: Host, port: Value, authorities: Option<&str>) -> Value {
    let discovery = if host.is_ip { "STATIC" } else { "LOGICAL_DNS" };
    let by_alpn = json!({"auto_config": {"http_protocol_options": {}, "http2_protocol_options": {}}});
    let protocol = if authorities.is_some() { by_alpn } else { http1() };
    let mut cluster = cluster(name, discovery, [socket(host.text, port)], protocol);
    // A model can think for longer than a NAT remembers a silent connection.
    cluster["upstream_connection_options"] = json!({"tcp_keepalive": {"keepalive_time": 60, "keepalive_interval": 15}});
    if let Some(authorities) = authorities {
        cluster["transport_socket"] = tls(&Trust { names: vec![host], authorities }, &["h2", "http/1.1"]);
    }
    cluster
}

fn sidecar_of(spec: &SidecarSpec, ca_bundle: &str) -> Value {
    let addresses: Vec<_> = spec
        .addresses()
        .into_iter()
        .filter_map(host_and_port)
        .map(|(host, port)| (Host::new(host), port.into()))
        .collect();
    let hosts = || addresses.iter().map(|(host, _)| *host).collect();
    let trust = spec.tls.as_ref().map(|tls| Trust {
        names: tls.server_name.as_deref().map_or_else(hosts, |name| vec![Host::new(name)]),
        authorities: tls.ca_file.as_deref().unwrap_or(ca_bundle),
    });
    sidecar(&addresses, trust)
}

pub fn sidecar(addresses: &[(Host, Value)], trust: Option<Trust>) -> Value {
    let all_ips = addresses.iter().all(|(host, _)| host.is_ip);
    let http2 = json!({"explicit_http_config": {"http2_protocol_options": {
        // Each request that waits at the sidecar is one open call.
        "max_concurrent_streams": PLENTY,
        "connection_keepalive": {"interval": "5s", "timeout": "5s"},
    }}});
    let sockets = addresses.iter().map(|(host, port)| socket(host.text, port.clone()));
    let discovery = if all_ips { "STATIC" } else { "STRICT_DNS" };
    let mut cluster = cluster(SidecarSpec::default().cluster(), discovery, sockets, http2);
    cluster["connect_timeout"] = "1s".into();
    if let Some(trust) = trust {
        cluster["transport_socket"] = tls(&trust, &["h2"]);
    }
    if all_ips && addresses.len() == 1 { cluster } else { merged(cluster, only_the_active_sidecar()) }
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

fn tls(Trust { names, authorities }: &Trust, alpn: &[&str]) -> Value {
    let matcher = |name: &Host| {
        // Envoy compares an address in its canonical form.
        let exact = name.text.parse::<IpAddr>().map_or_else(|_| name.text.into(), |ip| ip.to_string());
        json!({"san_type": if name.is_ip { "IP_ADDRESS" } else { "DNS" }, "matcher": {"exact": exact}})
    };
    let mut context = json!({"common_tls_context": {
        "alpn_protocols": alpn,
        "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
        "validation_context": {
            "trusted_ca": {"filename": authorities},
            "match_typed_subject_alt_names": names.iter().map(matcher).collect::<Value>(),
        },
    }});
    if let Some(name) = names.iter().find(|name| !name.is_ip) {
        context["sni"] = json!(name.text);
    }
    extension("envoy.transport_sockets.tls", "transport_sockets.tls.v3.UpstreamTlsContext", context)
}
