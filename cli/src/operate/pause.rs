//! `sluice pause` and `sluice resume`.

use anyhow::Result;
use serde_json::json;

use super::client::Location;

const LEVELS: [&str; 8] = ["tenant", "team", "key", "account", "model", "profile", "class", "organization"];

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = LEVELS)]
    level: String,
    /// TENANT, TENANT/TEAM, TENANT/KEY, TENANT/TEAM/KEY, PROVIDER/ACCOUNT or PROVIDER/ACCOUNT/MODEL.
    #[arg(required_if_eq_any = LEVELS[..7].iter().map(|level| ("level", level)))]
    name: Option<String>,
    /// Why, for the audit log.
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    location: Location,
}

/// `verb` is `pause` or `resume`.
pub async fn run(verb: &str, Args { level, name, reason, location }: Args) -> Result<()> {
    let scope = name.map_or(level.clone(), |name| format!("{level}/{name}"));
    let reply = location.find()?.post(verb, &json!({"scope": scope, "reason": reason})).await?;
    if reply["durable"] != true {
        eprintln!("warning: the change is in force, but the store is down: it is lost if the sidecar stops first");
    }
    crate::print(format!("{verb}d {scope}\n"))
}
