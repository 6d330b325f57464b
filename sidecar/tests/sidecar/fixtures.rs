//! Sidecars in this process, and calls to them as a proxy makes them.

use std::time::Duration;

use sluice_governor::usage::{Labels, Tally, Totals, UsageBatch};
use sluice_governor::{Decision, Policy, Standing, Time};
use sluice_proto::v1;
use sluice_proto::v1::quota_client::QuotaClient;
use sluice_sidecar::{Action, Changed, Error, Options, Running, Step};
use tokio::time::{Instant, sleep};
use tonic::Status;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::servers::Backing;

pub const POLICY: &str = "
providers: {openai: {accounts: {main: {keys: [KEY], models: {gpt-4o-mini: {rpd: 10, concurrency: 1}}}}}}
tenants: {shop: {class: batch, api_keys: {web: {sha256: a301ed3f2e9c4b7f8d5a6c01b94e72d3f60c85a1e7b24d9c3f8a05e61d7c42b9}}}}
";

pub async fn eventually(mut check: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !check().await {
        assert!(Instant::now() < deadline, "it never came true");
        sleep(Duration::from_millis(20)).await;
    }
}

pub async fn try_start(backing: &Backing, adjust: impl FnOnce(&mut Options)) -> anyhow::Result<Running> {
    let any_port = ([127, 0, 0, 1], 0).into();
    let defaults = Options::new(Policy::parse(POLICY)?, backing.folder.path())?;
    let mut options = Options { store: backing.location(), listen: any_port, admin_listen: any_port, ..defaults };
    adjust(&mut options);
    sluice_sidecar::start(options).await
}

pub async fn started(backing: &Backing) -> Running {
    try_start(backing, |_| {}).await.unwrap()
}

pub async fn active(backing: &Backing) -> Running {
    let sidecar = started(backing).await;
    eventually(async || sidecar.handle.is_active()).await;
    sidecar
}

pub fn channel(sidecar: &Running) -> Channel {
    Endpoint::from_shared(format!("http://{}", sidecar.address)).unwrap().connect_lazy()
}

pub async fn says_it_serves(sidecar: &Running) -> bool {
    let health = HealthClient::new(channel(sidecar)).check(HealthCheckRequest::default()).await;
    health.unwrap().into_inner().status() == ServingStatus::Serving
}

pub fn labels(tenant: &str) -> Labels {
    Labels {
        tenant: tenant.into(),
        team: None,
        key_id: Some("web".into()),
        class: "interactive".into(),
        profile: "gpt-4o-mini".into(),
        provider: Some("openai".into()),
        account: Some("main".into()),
        model: Some("gpt-4o-mini".into()),
        decision: Decision::Admitted,
        standing: Standing::Unshared,
        shadow: false,
        limiter: None,
        scope: None,
        cause: None,
    }
}

pub fn batch(source: u64, sequence: u64, requests: u64) -> UsageBatch {
    let rows = [(labels("shop"), Totals { requests, ..Totals::default() })].into_iter().collect();
    UsageBatch { source, sequence, tally: Tally { rows, ..Tally::default() } }
}

pub async fn record(sidecar: &Running, batch: &UsageBatch) -> Result<(), Status> {
    QuotaClient::new(channel(sidecar)).record(v1::UsageBatch::from(batch)).await.map(drop)
}

/// All requests in the store, on which every step must agree.
pub async fn stored_requests(sidecar: &Running) -> u64 {
    let mut sums = [0; 3];
    for (step, sum) in Step::ALL.into_iter().zip(&mut sums) {
        sidecar.handle.usage(step, Time(0)..Time::NEVER, |_, _, totals| *sum += totals.requests).await.unwrap();
    }
    assert_eq!(sums, [sums[0]; 3]);
    sums[0]
}

pub fn action(subject: &str) -> Action {
    Action { actor: "admin".into(), action: "pause".into(), subject: subject.into(), detail: ().into() }
}

pub async fn pause(sidecar: &Running, key: &str) -> Result<Changed<bool>, Error> {
    sidecar.handle.change(action(key), |settings, _, _| Ok(settings.overrides.paused.insert(key.into()))).await
}

pub fn paused(sidecar: &Running) -> Vec<String> {
    sidecar.handle.settings().unwrap().overrides.paused.iter().cloned().collect()
}
