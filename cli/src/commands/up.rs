//! `sluice up`.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use sluice_governor::Policy;

use super::check::summary;
use crate::gateway::{Gateway, Options};
use crate::load::{self, PolicyFile};
use crate::signals::StopSignals;

const WATCH_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFile,
    /// The gateway's port; 0 picks a free one.
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Envoy's worker threads. The default is one for each core.
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroU16>,
    /// The folder for what Sluice keeps.
    #[arg(long, value_name = "DIR", default_value = ".sluice")]
    data: PathBuf,
    /// Log each request here as a line of JSON; `-` is standard output.
    #[arg(long, value_name = "PATH")]
    access_log: Option<PathBuf>,
    /// How long running requests may go on after SIGTERM or Ctrl-C. A second signal ends the wait.
    #[arg(long, value_name = "SECONDS", default_value_t = 25)]
    drain: u32,
}

pub async fn run(args: Args) -> Result<()> {
    let Args { policy: PolicyFile { path }, port, workers, data, access_log, drain } = args;
    let mut signals = StopSignals::listen()?;
    let mut watch = Watch::new(&path);
    let policy = runnable_policy(&path)?;
    let options = Options { port, workers, data, access_log, environment: Vec::new() };
    let mut gateway = tokio::select! {
        gateway = Gateway::start(&policy, options) => gateway?,
        () = signals.next() => return Ok(()),
    };
    crate::print(format!("Sluice serves {}: {}\n{}", path.display(), summary(&policy), gateway.links()))?;

    tokio::select! {
        result = serve(&mut gateway, &mut watch) => result?,
        () = signals.next() => {}
    }
    tokio::select! {
        drained = gateway.drain(Duration::from_secs(drain.into())) => {
            drained.unwrap_or_else(|error| eprintln!("warning: {error:#}"));
        }
        () = signals.next() => {}
    }
    gateway.stop().await
}

/// Follows the policy file for as long as Envoy lives.
async fn serve(gateway: &mut Gateway, watch: &mut Watch<'_>) -> Result<()> {
    loop {
        tokio::select! {
            error = gateway.failed() => return Err(error),
            () = watch.changed() => {}
        }
        let reload = async {
            let policy = runnable_policy(watch.path)?;
            gateway.reload(&policy).await.map(|()| summary(&policy))
        };
        match reload.await {
            Ok(summary) => eprintln!("reloaded {}: {summary}", watch.path.display()),
            Err(error) => eprintln!("not reloaded, the old policy serves on: {error:#}"),
        }
    }
}

fn runnable_policy(path: &Path) -> Result<Policy> {
    let policy = load::policy(path)?;
    let unset = load::unset_variables(&policy).join(", ");
    ensure!(unset.is_empty(), "{} needs variables that were unset or empty at the start: {unset}", path.display());
    Ok(policy)
}

/// Polls, which also follows an editor's rename, a swapped symlink and a mounted volume.
struct Watch<'a> {
    path: &'a Path,
    loaded: Option<(SystemTime, u64)>,
}

impl<'a> Watch<'a> {
    fn new(path: &'a Path) -> Self {
        Watch { path, loaded: version(path) }
    }

    /// Returns once a new version has stood still for one interval, so that a half-written file is not read.
    async fn changed(&mut self) {
        let mut previous = self.loaded;
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let current = version(self.path);
            if current != self.loaded && current == previous {
                self.loaded = current;
                return;
            }
            previous = current;
        }
    }
}

/// A pipe has none: it can be read only once.
fn version(path: &Path) -> Option<(SystemTime, u64)> {
    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
    Some((metadata.modified().ok()?, metadata.len()))
}
