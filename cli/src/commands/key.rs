//! `sluice key`.

use anyhow::Result;
use serde_json::json;
use sluice_governor::policy::check_name;
use sluice_sidecar::ClientKey;

use crate::envoy::to_yaml;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Mint a client key and print its policy entry.
    New {
        /// The key's name in the policy, logs and refusals.
        #[arg(default_value = "default", value_parser = |name: &str| check_name(name).map(|()| name.to_owned()))]
        name: String,
    },
}

pub fn run(Command::New { name }: Command) -> Result<()> {
    let ClientKey { secret, sha256 } = ClientKey::mint()?;
    let entry = to_yaml(&json!({"api_keys": {name: {"sha256": sha256}}}))?;
    crate::print(format!(
        "# For the caller. It is shown only this once.\nkey: {secret}\n\n# For the policy, under a tenant or team.\n{entry}"
    ))
}
