//! Finding and calling the admin API of a running sidecar.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use sluice_governor::spec::SidecarSpec;
use sluice_sidecar::{Token, admin_token};

use super::embedded::ADMIN_ADDRESS_FILE;
use crate::load::{self, PolicyFile};

const PATIENCE: Duration = Duration::from_secs(15);

/// Where the sidecar is.
#[derive(clap::Args)]
pub struct Location {
    #[command(flatten)]
    policy: PolicyFile,
    /// The data folder of `sluice up` or `sluice sidecar`, which holds the admin token.
    #[arg(long, value_name = "DIR", default_value = ".sluice")]
    data: PathBuf,
    /// The admin API's address, if not where the policy or the data folder says.
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<String>,
}

pub struct AdminApi {
    address: String,
    token: Token,
    client: Client,
}

impl Location {
    pub fn find(self) -> Result<AdminApi> {
        let policy = load::policy(&self.policy.path)?;
        let address = match (self.address, policy.sidecar()) {
            (Some(address), _) => address,
            (None, Some(spec)) => spec.admin_address().into(),
            (None, None) => fs::read_to_string(self.data.join(ADMIN_ADDRESS_FILE)).with_context(|| {
                format!("`sluice up` has left no address in {}: start it, or give its --data", self.data.display())
            })?,
        };
        let token = admin_token(policy.sidecar().unwrap_or(&SidecarSpec::default()), &self.data)?;
        Ok(AdminApi { address, token, client: Client::builder().no_proxy().timeout(PATIENCE).build()? })
    }
}

impl AdminApi {
    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(self.client.get(self.url(path))).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.send(self.client.post(self.url(path)).json(body)).await
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}/api/v1/{path}", self.address)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Value> {
        let sent = request.bearer_auth(self.token.reveal()).send().await;
        let response = sent.with_context(|| format!("no sidecar answers at {}", self.address))?;
        let status = response.status();
        let body: Value =
            response.json().await.with_context(|| format!("{} is not Sluice's admin API", self.address))?;
        match body["error"]["message"].as_str() {
            _ if status.is_success() => Ok(body),
            Some(message) => bail!("{message}"),
            None => bail!("{} answered {status}", self.address),
        }
    }
}
