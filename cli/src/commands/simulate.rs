//! `sluice simulate`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sluice_simulator::server::{self, Config};

use crate::signals::StopSignals;

#[derive(clap::Args)]
pub struct Args {
    /// Its accounts, in YAML or JSON: `accounts: {a: {key: sk-a, rules: {limits: {tpm: 100000}}}}`.
    file: PathBuf,
    /// In place of the file's `listen`. The default is a free port on loopback.
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let name = args.file.display();
    let text = std::fs::read_to_string(&args.file).with_context(|| format!("cannot read {name}"))?;
    let config: Config = serde_saphyr::from_str(&text).with_context(|| name.to_string())?;
    let provider = server::start(Config { listen: args.listen.unwrap_or(config.listen), ..config }).await?;
    crate::print(provider.url() + "\n")?;
    signals.next().await;
    Ok(())
}
