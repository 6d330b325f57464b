//! The gRPC service that proxies call.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use sluice_governor::Policy;
use sluice_governor::fleet::{PolicyRef, Report, Ticket, Withdrawal};
use sluice_governor::usage::UsageBatch;
use sluice_proto::v1::quota_server::Quota;
use sluice_proto::{SERVICE, v1};
use tokio::sync::Mutex;
use tokio::time::{MissedTickBehavior, interval};
use tonic::{Request, Response, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::calls::Calls;
use crate::{Error, Handle};

const TICK: Duration = Duration::from_millis(10);
/// After this a worker is told to send its batch again.
const RECORD_PATIENCE: Duration = Duration::from_secs(10);

pub struct Service {
    handle: Handle,
    calls: AtomicU64,
    /// Locked while a policy is parsed, so that a fleet which sends the same one costs one parse. It holds the digest
    /// of the last invalid one, and its fault.
    invalid_policy: Mutex<Option<(u64, Status)>>,
}

impl From<Error> for Status {
    fn from(error: Error) -> Status {
        Status::unavailable(error.to_string())
    }
}

impl Service {
    pub fn new(handle: Handle) -> Service {
        Service { handle, calls: AtomicU64::new(0), invalid_policy: Mutex::new(None) }
    }

    /// Takes in the policy's text, if a message brings one.
    async fn learn(&self, policy: &mut PolicyRef) -> Result<(), Status> {
        let (digest, Some(json)) = (policy.digest, policy.json.take()) else { return Ok(()) };
        let mut invalid = self.invalid_policy.lock().await;
        if self.handle.with_authority(|authority, _| authority.knows(digest))? {
            return Ok(());
        }
        if let Some((_, fault)) = invalid.as_ref().filter(|(invalid, _)| *invalid == digest) {
            return Err(fault.clone());
        }
        // In a task of its own, so that a call which times out on a large policy does not waste the work.
        let handle = self.handle.clone();
        let adopt = tokio::task::spawn_blocking(move || {
            Policy::parse(&json).map(|policy| handle.with_authority(|it, now| it.adopt_as(digest, policy, now)))
        });
        match adopt.await.map_err(|error| Status::internal(error.to_string()))? {
            Ok(adopted) => {
                tracing::info!("a proxy runs version {digest:016x} of the policy");
                Ok(adopted.map(drop)?)
            }
            Err(error) => {
                tracing::error!("a proxy runs a policy that this release cannot read: {error}");
                let fault = Status::invalid_argument(format!("the sidecar cannot read this policy: {error}"));
                Err(invalid.insert((digest, fault)).1.clone())
            }
        }
    }
}

#[tonic::async_trait]
impl Quota for Service {
    async fn sync(&self, request: Request<v1::Report>) -> Result<Response<v1::Reply>, Status> {
        let mut report = Report::try_from(request.into_inner())?;
        self.learn(&mut report.policy).await?;
        let reply = self.handle.term()?.sync(report, self.handle.now());
        Ok(Response::new((&reply).into()))
    }

    async fn admit(&self, request: Request<v1::Ticket>) -> Result<Response<v1::Verdict>, Status> {
        let mut ticket = Ticket::try_from(request.into_inner())?;
        self.learn(&mut ticket.policy).await?;
        let call = self.calls.fetch_add(1, Relaxed);
        let answer = self.handle.term()?.ask(call, ticket, self.handle.now());
        let verdict = match answer {
            Ok(verdict) => verdict,
            Err(later) => {
                let mut place = Place { handle: &self.handle, call: Some(call) };
                let verdict = later.await.map_err(|_| Status::unavailable("the ticket no longer waits here"))?;
                place.call = None;
                verdict
            }
        };
        Ok(Response::new((&verdict).into()))
    }

    async fn withdraw(&self, request: Request<v1::Withdrawal>) -> Result<Response<v1::Empty>, Status> {
        let ticket = Withdrawal::try_from(request.into_inner())?;
        self.handle.term()?.withdraw_ticket(ticket, self.handle.now());
        Ok(Response::new(v1::Empty {}))
    }

    async fn record(&self, request: Request<v1::UsageBatch>) -> Result<Response<v1::Empty>, Status> {
        let batch = UsageBatch::try_from(request.into_inner())?;
        let (new, receipt) = self.handle.term()?.record(&batch, self.handle.now());
        if new {
            self.handle.0.tally_listeners.read().iter().for_each(|listener| listener(&batch.tally));
        }
        drop(batch);
        match receipt.durable_within(RECORD_PATIENCE).await {
            true => Ok(Response::new(v1::Empty {})),
            false => Err(Status::unavailable("the batch is not stored yet; send it again")),
        }
    }
}

/// A place in the queue, which is given up if the call ends without a verdict.
struct Place<'a> {
    handle: &'a Handle,
    call: Option<u64>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Some(call) = self.call
            && let Some(term) = &mut *self.handle.0.term.lock()
        {
            term.withdraw(call, self.handle.now());
        }
    }
}

/// Moves the queue along, and keeps the health service true.
pub async fn keep_time(handle: Handle, health: HealthReporter) -> anyhow::Result<()> {
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut was_active = false;
    loop {
        ticks.tick().await;
        let active = handle.term().map(|mut term| term.tick(handle.now())).is_ok();
        if !active && let Some(term) = &mut *handle.0.term.lock() {
            // Their proxies can now decide for themselves, or ask the sidecar that took over.
            term.calls = Calls::default();
        }
        if active != was_active {
            tracing::info!("{}", if active { "active" } else { "no longer active" });
            report_health(&health, active).await;
            was_active = active;
        }
    }
}

pub async fn report_health(health: &HealthReporter, active: bool) {
    let status = if active { ServingStatus::Serving } else { ServingStatus::NotServing };
    for service in ["", SERVICE] {
        health.set_service_status(service, status).await;
    }
}
