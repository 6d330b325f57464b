//! `sluice check`.

use std::path::PathBuf;

use anyhow::Result;
use sluice_governor::Policy;

use crate::load;

#[derive(clap::Args)]
pub struct Args {
    /// The policy, in YAML or JSON.
    #[arg(default_value = load::DEFAULT_FILE)]
    file: PathBuf,
    /// The same as FILE, as other commands take it.
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    config: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let file = args.config.unwrap_or(args.file);
    let policy = load::policy(&file)?;
    let unset = load::unset_variables(&policy);
    if !unset.is_empty() {
        eprintln!("warning: Envoy will need these variables, which are not set here: {}", unset.join(", "));
    }
    crate::print(format!("{} is valid: {}\n", file.display(), summary(&policy)))
}

pub fn summary(policy: &Policy) -> String {
    let spec = &policy.spec;
    let counts = [
        (spec.providers.len(), "provider"),
        (policy.accounts.len(), "account"),
        (spec.profiles.len(), "profile"),
        (spec.tenants.len(), "tenant"),
    ];
    let counts = counts.map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
    counts.join(", ") + if policy.shadow { ", in shadow mode" } else { "" }
}
