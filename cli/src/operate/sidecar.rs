//! `sluice sidecar`.

use std::io::stderr;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use sluice_sidecar::Options;
use sluice_sidecar::store::Location;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::load::{self, PolicyFile};
use crate::signals::StopSignals;

const PASSWORD_VARIABLE: &str = "SLUICE_STORE_PASSWORD";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFile,
    /// `sqlite:PATH`, `redis://HOST`, `redis+sentinel://HOST,…/MASTER` or `redis+cluster://HOST,…`; `rediss` for TLS.
    /// The password may come from $SLUICE_STORE_PASSWORD. The default is SQLite in the data folder.
    #[arg(long, value_name = "URL", env = "SLUICE_STORE", hide_env_values = true)]
    store: Option<String>,
    /// The folder for the default store and a generated admin token.
    #[arg(long, value_name = "DIR", default_value = ".sluice")]
    data: PathBuf,
    /// Where proxies call. The default is the policy's `sidecar.address`, on loopback if that is a name.
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Where the dashboard, admin API and metrics are. The default comes from `sidecar.admin_address` in the same way.
    #[arg(long, value_name = "IP:PORT")]
    admin_listen: Option<SocketAddr>,
    /// Where standbys reach this sidecar, if not at the address by which it reaches the store.
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    log_to_stderr(LevelFilter::INFO);
    let policy = load::policy(&args.policy.path)?;
    // A log is no place for a token that its operator has anyway.
    let token_is_known = policy.sidecar().is_some_and(|spec| spec.admin_token_env.is_some());
    let defaults = Options::new(policy, &args.data)?;
    let mut options = Options {
        // Not parsed by clap, which would quote a wrong URL with its password.
        store: args.store.map_or(Ok(defaults.store), |url| url.parse())?,
        listen: args.listen.unwrap_or(defaults.listen),
        admin_listen: args.admin_listen.unwrap_or(defaults.admin_listen),
        advertise: args.advertise,
        ..defaults
    };
    if let Location::Redis(redis) = &mut options.store {
        redis.password = redis.password.take().or_else(|| load::variable(PASSWORD_VARIABLE));
    }

    let store = options.store.to_string();
    let mut sidecar = sluice_sidecar::start(options).await?;
    let dashboard = if token_is_known { format!("http://{}", sidecar.admin_address) } else { sidecar.dashboard() };
    crate::print(format!("store        {store}\nquota        {}\ndashboard    {dashboard}\n", sidecar.address))?;
    if sidecar.found_active {
        tracing::info!("standing by: another sidecar holds the lease");
    }
    tokio::select! {
        error = sidecar.failed() => Err(error),
        () = signals.next() => sidecar.stop().await,
    }
}

/// Only Sluice's own messages: a library's may quote what it sends.
pub fn log_to_stderr(level: LevelFilter) {
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(stderr);
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("sluice", level)).init();
}
