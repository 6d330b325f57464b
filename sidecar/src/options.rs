//! How one sidecar is to run.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result};
use sluice_governor::Policy;
use sluice_governor::spec::{self, TlsSpec};

use crate::Token;
use crate::access::{admin_token, keep_admin_token};
use crate::store::Location;

pub struct Options {
    /// It serves until proxies bring a newer version.
    pub policy: Policy,
    pub store: Location,
    /// The quota service. Port 0 picks a free one. Any address but loopback needs `token`.
    pub listen: SocketAddr,
    /// The `host:port` at which standbys reach this sidecar. The default is `listen`, with the address of the
    /// interface that leads to the store in place of a wildcard.
    pub advertise: Option<String>,
    pub token: Option<Token>,
    pub tls: Option<TlsSpec>,
    /// The dashboard, admin API and metrics.
    pub admin_listen: SocketAddr,
    pub admin_token: Token,
}

impl Options {
    /// As the policy's `sidecar` section says, with SQLite and any generated admin token in the folder `data`.
    pub fn new(policy: Policy, data: &Path) -> Result<Options> {
        let spec = policy.sidecar().cloned().unwrap_or_default();
        if spec.admin_token_env.is_none() {
            keep_admin_token(data).with_context(|| format!("cannot keep an admin token in {}", data.display()))?;
        }
        Ok(Options {
            policy,
            store: Location::Sqlite(data.join("sluice.db")),
            listen: listen_address(spec.addresses()[0])?,
            advertise: None,
            token: spec.token_env.as_ref().map(|name| Token::from_env(&name.0)).transpose()?,
            admin_listen: listen_address(spec.admin_address())?,
            admin_token: admin_token(&spec, data)?,
            tls: spec.tls,
        })
    }
}

/// A name may stand for any machine, so of a name only the port is taken, on loopback.
fn listen_address(address: &str) -> Result<SocketAddr> {
    let (host, port) = host_and_port(address)?;
    Ok(SocketAddr::new(host.parse().unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST)), port))
}

pub fn host_and_port(address: &str) -> Result<(&str, u16)> {
    spec::host_and_port(address).context("an address is host:port")
}
