//! A running gateway on loopback: Envoy with the filter, whose policy can be replaced while it serves.

mod admin;
mod process;
mod xds;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use sluice_governor::Policy;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::envoy::{self, Site};
use crate::operate::embedded::Embedded;
use admin::Admin;
use process::Envoy;
use xds::Xds;

/// Enough for slow DNS and for compiling the module on a busy machine.
const PATIENCE: Duration = Duration::from_secs(90);
/// The filter reports usage to the sidecar once a second.
const LAST_REPORT: Duration = Duration::from_millis(1200);
const TIME_TO_QUIT: Duration = Duration::from_secs(10);

pub struct Options {
    /// 0 picks a free one.
    pub port: u16,
    pub workers: Option<NonZeroU16>,
    pub data: PathBuf,
    pub access_log: Option<PathBuf>,
    /// Variables for Envoy, beside those of this process.
    pub environment: Vec<(String, String)>,
}

/// Dropping it kills Envoy at once. [`Gateway::drain`] and [`Gateway::stop`] end it cleanly.
pub struct Gateway {
    pub address: SocketAddr,
    envoy: Envoy,
    admin: Admin,
    xds: Xds,
    site: Site,
    embedded: Option<Embedded>,
    _folder: TempDir,
}

impl Gateway {
    /// Returns once requests are served.
    pub async fn start(policy: &Policy, mut options: Options) -> Result<Gateway> {
        let listen = SocketAddr::from((Ipv4Addr::LOCALHOST, options.port));
        // Envoy binds with SO_REUSEPORT, so it would silently share a port with another Envoy.
        TcpListener::bind(listen).with_context(|| format!("cannot listen on {listen}; choose another --port"))?;

        let folder =
            run_folder(&options.data).with_context(|| format!("cannot write to {}", options.data.display()))?;
        let site = Site {
            listen,
            admin: (Ipv4Addr::LOCALHOST, 0).into(),
            metrics: None,
            module: folder.path().join("sluice.wasm"),
            ca_bundle: openssl_probe::probe().cert_file.unwrap_or_else(|| envoy::USUAL_CA_BUNDLE.into()),
            access_log: options.access_log.clone(),
            is_final: true,
        };
        fs::write(&site.module, envoy::filter::MODULE)?;
        let mut embedded = match policy.sidecar() {
            Some(_) => None,
            None => Some(Embedded::start(policy, &options.data).await?),
        };
        options.environment.extend(embedded.as_ref().map(Embedded::variable));
        let (xds, bootstrap) = Xds::create(folder.path(), bootstrap(policy, &site, embedded.as_ref())?)?;

        let admin_file = folder.path().join("admin-address");
        let mut envoy = Envoy::spawn(&bootstrap, &admin_file, &options)?;
        let serving = async {
            let admin = Admin::once_ready(&admin_file).await?;
            xds::check_accepted(&admin).await?;
            if let Some(embedded) = &mut embedded {
                embedded.first_sync().await?;
            }
            anyhow::Ok((admin.gateway_address().await?, admin))
        };
        let (address, admin) = tokio::select! {
            serving = timeout(PATIENCE, serving) => serving.context("Envoy did not get ready")??,
            error = envoy.exited() => return Err(error),
        };
        Ok(Gateway { address, envoy, admin, xds, site, embedded, _folder: folder })
    }

    /// What it serves, and where.
    pub fn links(&self) -> String {
        let links = [
            ("gateway", Some(format!("http://{}", self.address))),
            ("dashboard", self.embedded.as_ref().map(Embedded::dashboard)),
            ("envoy admin", Some(self.admin.url.clone())),
        ];
        links.into_iter().filter_map(|(name, url)| Some(format!("{name:<12} {}\n", url?))).collect()
    }

    /// Counts, connections and running streams carry over. On an error the old policy stays in force.
    pub async fn reload(&mut self, policy: &Policy) -> Result<()> {
        let update = self.xds.update(bootstrap(policy, &self.site, self.embedded.as_ref())?, &self.admin);
        timeout(PATIENCE, update).await.context("Envoy did not take the update")?
    }

    /// Returns only if Envoy or the embedded sidecar ends by itself.
    pub async fn failed(&mut self) -> Error {
        let Some(embedded) = &mut self.embedded else { return self.envoy.exited().await };
        tokio::select! {
            error = self.envoy.exited() => error,
            error = embedded.failed() => error,
        }
    }

    /// Takes no more connections, and waits up to `limit` for the running requests.
    pub async fn drain(&self, limit: Duration) -> Result<()> {
        self.admin.stop_accepting().await?;
        let _ = timeout(limit, self.admin.until_idle()).await;
        let running = self.admin.running_requests().await?;
        ensure!(running == 0, "requests still running after {limit:?} are cut off: {running}");
        Ok(())
    }

    /// Asks Envoy to quit, so that it flushes its logs, before it insists.
    pub async fn stop(mut self) -> Result<()> {
        sleep(LAST_REPORT).await;
        let _ = timeout(TIME_TO_QUIT, async { tokio::join!(self.admin.quit(), self.envoy.exited()) }).await;
        self.envoy.kill().await?;
        match self.embedded {
            Some(embedded) => embedded.stop().await,
            None => Ok(()),
        }
    }
}

fn bootstrap(policy: &Policy, site: &Site, embedded: Option<&Embedded>) -> Result<serde_json::Value> {
    let Some(embedded) = embedded else {
        ensure!(policy.sidecar().is_some(), "going over to the embedded sidecar needs a restart");
        return Ok(envoy::bootstrap(policy, site));
    };
    Ok(envoy::bootstrap(&embedded.named_in(policy)?, site))
}

/// A folder of this run's own, which goes when it ends.
fn run_folder(data: &Path) -> Result<TempDir> {
    fs::create_dir_all(data)?;
    Ok(TempDir::with_prefix_in("run-", data.canonicalize()?)?)
}
