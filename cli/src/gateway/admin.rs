//! Envoy's admin interface.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::{Client, Method};

use crate::envoy::GATEWAY;

pub struct Admin {
    pub url: String,
    client: Client,
}

impl Admin {
    /// Waits until Envoy has written its address to `file` and started its workers.
    pub async fn once_ready(file: &Path) -> Result<Admin> {
        let address = poll(async || Ok(std::fs::read_to_string(file).ok().filter(|text| !text.is_empty()))).await?;
        let client = Client::builder().no_proxy().timeout(Duration::from_secs(30)).build()?;
        let admin = Admin { url: format!("http://{address}"), client };
        poll(async || Ok(admin.stat("^listener_manager.workers_started$").await.ok().filter(|up| *up > 0))).await?;
        Ok(admin)
    }

    pub async fn gateway_address(&self) -> Result<SocketAddr> {
        let listeners = self.call(Method::GET, "/listeners", &[]).await?;
        let address = listeners.lines().find_map(|line| line.strip_prefix(GATEWAY)?.strip_prefix("::"));
        Ok(address.context("Envoy is not listening; see its log above")?.parse()?)
    }

    /// The sum of the counters and gauges whose names match.
    pub async fn stat(&self, regex: &str) -> Result<u64> {
        let stats = self.call(Method::GET, "/stats", &[("filter", regex)]).await?;
        Ok(stats.lines().filter_map(|line| line.rsplit_once(": ")?.1.parse::<u64>().ok()).sum())
    }

    /// Closes the gateway's port, and each open connection after its next reply.
    pub async fn stop_accepting(&self) -> Result<()> {
        self.call(Method::POST, "/healthcheck/fail", &[]).await?;
        self.call(Method::POST, "/drain_listeners", &[("inboundonly", "")]).await.map(drop)
    }

    pub async fn quit(&self) -> Result<()> {
        self.call(Method::POST, "/quitquitquit", &[]).await.map(drop)
    }

    pub async fn running_requests(&self) -> Result<u64> {
        self.stat(&format!("^http.{GATEWAY}.downstream_rq_active$")).await
    }

    pub async fn until_idle(&self) -> Result<()> {
        poll(async || Ok((self.running_requests().await? == 0).then_some(()))).await
    }

    async fn call(&self, method: Method, path: &str, query: &[(&str, &str)]) -> Result<String> {
        let response = self.client.request(method, format!("{}{path}", self.url)).query(query).send().await?;
        Ok(response.error_for_status()?.text().await?)
    }
}

/// Asks until there is an answer. The caller bounds the time.
pub async fn poll<T>(ask: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
    loop {
        if let Some(answer) = ask().await? {
            return Ok(answer);
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}
