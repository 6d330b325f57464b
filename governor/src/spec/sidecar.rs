//! Where the quota sidecar is, and what proxies do without it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amount, EnvName};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SidecarSpec {
    /// `host:port` of the quota service; with standbys, one for each or a name that resolves to all.
    /// The default is `127.0.0.1:7420`.
    pub address: super::OneOrMany<String>,
    /// An existing Envoy cluster that reaches it. By default one is generated.
    pub cluster: Option<String>,
    /// The environment variable with the token that proxies present. Required off loopback.
    pub token_env: Option<EnvName>,
    /// The dashboard, admin API and metrics. The default is `127.0.0.1:7421`.
    pub admin_address: Option<String>,
    /// The environment variable with the admin token. By default one is made and kept in the data folder.
    pub admin_token_env: Option<EnvName>,
    pub tls: Option<TlsSpec>,
    pub when_down: WhenDown,
    /// Lets a proxy that has never reached the sidecar serve 1/`max_proxies` of each limit.
    pub max_proxies: Option<Amount>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TlsSpec {
    /// The sidecar's certificate chain, in PEM.
    pub cert_file: Option<String>,
    /// The sidecar's private key, in PEM.
    pub key_file: Option<String>,
    /// The authorities that proxies and the CLI trust. The default is the system's.
    pub ca_file: Option<String>,
    /// The name in the certificate. The default is the host of `address`.
    pub server_name: Option<String>,
}

/// What a proxy does while it cannot reach the sidecar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenDown {
    /// Go on within an equal part of each limit.
    #[default]
    Share,
    Refuse,
}

/// Takes `host:port` apart. An IPv6 address loses its brackets.
pub fn host_and_port(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':').filter(|(host, _)| !host.is_empty())?;
    Some((host.trim_matches(['[', ']']), port.parse().ok()?))
}

impl SidecarSpec {
    pub fn addresses(&self) -> Vec<&str> {
        match self.address.is_empty() {
            true => vec!["127.0.0.1:7420"],
            false => self.address.iter().map(String::as_str).collect(),
        }
    }

    pub fn admin_address(&self) -> &str {
        self.admin_address.as_deref().unwrap_or("127.0.0.1:7421")
    }

    pub fn cluster(&self) -> &str {
        self.cluster.as_deref().unwrap_or("sluice_sidecar")
    }
}
