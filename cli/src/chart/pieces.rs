//! The pieces of Envoy's configuration that the chart puts together. A piece whose shape varies is there in each shape.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::Path;

use serde_json::{Value, json};
use sluice_governor::spec::IdentityMethod::{Jwt, Principal};

use super::template::slot;
use crate::envoy::clusters::{self, Host, Trust};
use crate::envoy::{self, Settings, filter, listeners, routes};

pub const GATEWAY: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 8080));
pub const ADMIN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9901));
pub const METRICS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 9902));

/// By the name of their template.
type Pieces = Vec<(&'static str, Value)>;

pub fn by_file() -> [(&'static str, Pieces); 5] {
    let bootstrap = envoy::bootstrap_around(ADMIN, value("listeners"), value("clusters"));
    [
        ("bootstrap", vec![("bootstrap", bootstrap)]),
        ("clusters", clusters()),
        ("filter", filter()),
        ("listeners", listeners()),
        ("routes", routes()),
    ]
}

fn clusters() -> Pieces {
    let (host, server_name, authorities) = (slot("host"), slot("serverName"), slot("authorities"));
    let provider = |is_ip, tls: bool| {
        clusters::provider(&slot("name"), Host { text: &host, is_ip }, value("port"), tls.then_some(&authorities))
    };
    let sidecar = |trust| clusters::sidecar(&[(Host { text: &host, is_ip: false }, value("port"))], trust);
    let names = vec![Host { text: &server_name, is_ip: false }];
    vec![
        ("provider.http.ip", provider(true, false)),
        ("provider.http.name", provider(false, false)),
        ("provider.https.ip", provider(true, true)),
        ("provider.https.name", provider(false, true)),
        ("sidecar.plain", sidecar(None)),
        ("sidecar.tls", sidecar(Some(Trust { names, authorities: &authorities }))),
        ("hopCluster", clusters::hop()),
        ("adminCluster", clusters::admin(ADMIN)),
    ]
}

fn filter() -> Pieces {
    let wasm = filter::wasm_with(&slot("policy"), value("variables"), &slot("variablesLine"), value("code"));
    // Istio's agent downloads the module and hands Envoy a file, so the cluster is never used.
    let source = json!({"uri": slot("url"), "cluster": "unused", "timeout": "60s"});
    // A timeout of 0 waits for ever. When a download fails, the agent sends an RBAC filter that denies everything.
    let istiod = json!({"ads": {}, "initial_fetch_timeout": "0s", "resource_api_version": "V3"});
    let types =
        json!([wasm["typed_config"]["@type"], "type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC"]);
    vec![
        ("filter", wasm),
        ("filterFromIstiod", filter::discovered(istiod, types)),
        ("localCode", filter::local_code(&slot("path"))),
        ("remoteCode", json!({"remote": {"http_uri": source, "sha256": slot("sha256")}})),
        ("accessLog", filter::access_log(Path::new("-"))),
    ]
}

fn listeners() -> Pieces {
    let manager = listeners::Filtering { settings: &settings(), filter: value("filter"), logs: value("accessLogs") };
    vec![
        ("outerHop", listeners::outer_hop(GATEWAY, value("virtualHost"))),
        ("innerHop", listeners::inner_hop(&manager)),
        ("onlyHop", listeners::only_hop(GATEWAY, &manager)),
        ("metricsListener", listeners::metrics(METRICS)),
    ]
}

fn routes() -> Pieces {
    let stamping = |identities| routes::to_filter(&settings(), identities);
    vec![
        ("virtualHost", stamping(&[])),
        ("virtualHost.principal", stamping(&[Principal])),
        ("virtualHost.jwt", stamping(&[Jwt])),
        ("virtualHost.principal.jwt", stamping(&[Principal, Jwt])),
    ]
}

fn settings() -> Settings {
    Settings {
        buffer_limit: value("bufferLimit"),
        connection_window: value("connectionWindow"),
        idle_timeout: slot("idleTimeout"),
        retries: value("retries"),
        jwt_metadata: slot("jwtMetadata"),
    }
}

fn value(name: &str) -> Value {
    slot(name).into()
}
