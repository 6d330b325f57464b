//! The sidecar that runs inside `sluice up` when the policy names none.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use sluice_governor::Policy;
use sluice_governor::spec::{EnvName, OneOrMany, SidecarSpec, Spec};
use sluice_sidecar::{Options, Running, Token};
use tokio::time::timeout;
use tracing_subscriber::filter::LevelFilter;

/// In the data folder: the `IP:PORT` of the admin API, which is chosen anew at each start.
pub const ADMIN_ADDRESS_FILE: &str = "admin-address";
const TOKEN_VARIABLE: &str = "SLUICE_EMBEDDED_TOKEN";
/// After a crash, the sidecar first gives the proxy of the last run 2 s to report.
const FIRST_SYNC: Duration = Duration::from_secs(5);

pub struct Embedded {
    sidecar: Running,
    /// Keeps the machine's other users from spending quota.
    token: Token,
}

impl Embedded {
    pub async fn start(policy: &Policy, data: &Path) -> Result<Embedded> {
        super::sidecar::log_to_stderr(LevelFilter::WARN);
        let (any_port, token) = ((Ipv4Addr::LOCALHOST, 0).into(), Token::random()?);
        let defaults = Options::new(Policy::new(Spec::clone(&policy.spec))?, data)?;
        let options = Options { listen: any_port, admin_listen: any_port, token: Some(token.clone()), ..defaults };
        let mut sidecar = sluice_sidecar::start(options).await?;
        ensure!(!sidecar.found_active, "another Sluice keeps its counts in {}; choose another --data", data.display());
        sidecar.active().await?;
        let path = data.join(ADMIN_ADDRESS_FILE);
        fs::write(&path, sidecar.admin_address.to_string()).with_context(|| path.display().to_string())?;
        Ok(Embedded { sidecar, token })
    }

    /// The policy that Envoy gets: with this sidecar, unless it names another.
    pub fn named_in(&self, policy: &Policy) -> Result<Policy> {
        let mut spec = Spec::clone(&policy.spec);
        spec.sidecar.get_or_insert_with(|| SidecarSpec {
            address: OneOrMany(vec![self.sidecar.address.to_string()]),
            token_env: Some(EnvName(TOKEN_VARIABLE.into())),
            ..SidecarSpec::default()
        });
        Ok(Policy::new(spec)?)
    }

    /// For Envoy's environment.
    pub fn variable(&self) -> (String, String) {
        (TOKEN_VARIABLE.into(), self.token.reveal().into())
    }

    pub fn dashboard(&self) -> String {
        self.sidecar.dashboard()
    }

    /// The filter serves nothing before this.
    pub async fn first_sync(&mut self) -> Result<()> {
        timeout(FIRST_SYNC, self.sidecar.leasing()).await.unwrap_or_else(|_| {
            tracing::warn!("the filter has not reached the embedded sidecar yet");
            Ok(())
        })
    }

    pub async fn failed(&mut self) -> Error {
        self.sidecar.failed().await
    }

    /// For after Envoy has made its last report and ended: what is left of its leases was not spent.
    pub async fn stop(self) -> Result<()> {
        self.sidecar.handle.with_authority(|authority, now| authority.release_leases(now))?;
        self.sidecar.stop().await
    }
}
