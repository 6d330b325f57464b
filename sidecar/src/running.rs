//! Starting and stopping a sidecar.

use std::future::pending;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use sluice_proto::MAX_MESSAGE_BYTES;
use sluice_proto::v1::quota_server::QuotaServer;
use sluice_proto::v1::standby_server::StandbyServer;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::access::{Demand, client_tls, server_tls};
use crate::admin::Admin;
use crate::election::{Candidate, Credentials};
use crate::options::host_and_port;
use crate::service::{Service, keep_time, report_health};
use crate::store::{Claim, Intent, LeaseState, Location};
use crate::term::Term;
use crate::{Handle, Options, Token};

/// Finds a dead proxy's connection, so that its places in the queue are given up.
const KEEPALIVE: Duration = Duration::from_secs(5);
const STOP_PATIENCE: Duration = Duration::from_secs(5);

/// Dropping it ends the sidecar as a crash would. [`Running::stop`] ends it cleanly.
pub struct Running {
    /// The quota service.
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    pub handle: Handle,
    /// Another sidecar was active when this one started.
    pub found_active: bool,
    admin_token: Token,
    stop: watch::Sender<bool>,
    election: JoinSet<Result<()>>,
    servers: JoinSet<Result<()>>,
}

/// Returns once the sidecar listens. It serves when it has won the lease and read the store.
pub async fn start(options: Options) -> Result<Running> {
    let Options { policy, store, listen, advertise, token, tls, admin_listen, admin_token } = options;
    ensure!(
        listen.ip().is_loopback() || token.is_some(),
        "{listen} is not loopback, so proxies must present a token: set sidecar.token_env in the policy"
    );
    let (listener, admin_listener) = (bind(listen).await?, bind(admin_listen).await?);
    let (address, admin_address) = (listener.local_addr()?, admin_listener.local_addr()?);

    // Each request that waits is one open call.
    let mut server = Server::builder().max_concurrent_streams(None);
    server = server.http2_keepalive_interval(Some(KEEPALIVE)).http2_keepalive_timeout(Some(KEEPALIVE));
    let mut credentials = Credentials { token: token.clone(), tls: None };
    if let Some(tls) = &tls {
        server = server.tls_config(server_tls(tls)?).context("cannot use sidecar.tls's certificate and key")?;
        let spec = policy.sidecar().cloned().unwrap_or_default();
        credentials.tls = Some(client_tls(tls, host_and_port(spec.addresses()[0])?.0)?);
    }

    let advertise = match advertise {
        Some(advertise) => host_and_port(&advertise).map(drop).map(|()| advertise)?,
        None => reachable_at(address, &store).await.to_string(),
    };
    let handle = Handle::new(getrandom::u64()?, store.open().with_context(|| format!("cannot open {store}"))?);
    let mut candidate = Candidate { handle: handle.clone(), address: advertise, credentials, policy, found: None };
    let first_look = candidate.claim(Intent::Watch).await.with_context(|| format!("cannot use {store}"))?;
    if let Some(Claim::Lost(leader)) = first_look {
        candidate.found = leader;
    }
    let found_active = candidate.found.as_ref().is_some_and(|leader| leader.lease == LeaseState::Live);

    let (health, health_service) = tonic_health::server::health_reporter();
    report_health(&health, false).await;
    let quota = QuotaServer::new(Service::new(handle.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let grpc = server
        .add_service(health_service)
        .add_service(InterceptedService::new(quota, Demand(token.clone())))
        .add_service(StandbyServer::with_interceptor(handle.clone(), Demand(token)));
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let admin = Admin::new(handle.clone(), admin_token.clone())?;

    let (stop, mut election, mut servers) = (watch::Sender::new(false), JoinSet::new(), JoinSet::new());
    election.spawn(candidate.run(stop.subscribe()));
    // With a shutdown signal, even one that never comes, a server that is dropped closes its connections.
    servers.spawn(async move { Ok(grpc.serve_with_incoming_shutdown(incoming, pending()).await?) });
    servers.spawn(admin.clone().sample());
    servers.spawn(async move { Ok(axum::serve(admin_listener, admin.router()).await?) });
    servers.spawn(keep_time(handle.clone(), health));
    Ok(Running { address, admin_address, handle, found_active, admin_token, stop, election, servers })
}

async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// Replaces a wildcard with the address of the interface that leads to the store.
async fn reachable_at(listening: SocketAddr, store: &Location) -> SocketAddr {
    let Location::Redis(redis) = store else { return listening };
    // Connecting a UDP socket picks a route and sends nothing.
    let route = async {
        let socket = UdpSocket::bind((listening.ip(), 0)).await?;
        socket.connect(redis.first_node()).await?;
        socket.local_addr()
    };
    match route.await {
        Ok(local) => SocketAddr::new(local.ip().to_canonical(), listening.port()),
        Err(error) => {
            tracing::warn!("standbys may not reach this sidecar without --advertise: no route to the store: {error}");
            listening
        }
    }
}

impl Running {
    /// The dashboard's link. A browser does not send the part after `#`.
    pub fn dashboard(&self) -> String {
        const RESERVED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_');
        let token = percent_encoding::utf8_percent_encode(self.admin_token.reveal(), RESERVED);
        format!("http://{}/#token={token}", self.admin_address)
    }

    /// Waits until this sidecar is the active one.
    pub async fn active(&mut self) -> Result<()> {
        self.until(|_| true).await
    }

    /// Waits until it has given some proxy its leases.
    pub async fn leasing(&mut self) -> Result<()> {
        self.until(|term| term.has_leased).await
    }

    async fn until(&mut self, reached: impl Fn(&Term) -> bool) -> Result<()> {
        while !self.handle.term().is_ok_and(|term| reached(&term)) {
            tokio::select! {
                error = self.failed() => return Err(error),
                () = sleep(Duration::from_millis(5)) => {}
            }
        }
        Ok(())
    }

    /// Returns only if the sidecar cannot go on.
    pub async fn failed(&mut self) -> Error {
        let ended = tokio::select! {
            Some(ended) = self.election.join_next() => ended,
            Some(ended) = self.servers.join_next() => ended,
        };
        ended.map_or_else(Error::from, |result| result.err().unwrap_or_else(|| anyhow!("the sidecar ended")))
    }

    /// Stops serving, writes what is left and gives up the lease, so that a standby takes over at once.
    pub async fn stop(mut self) -> Result<()> {
        self.stop.send_replace(true);
        let ended = timeout(STOP_PATIENCE, self.election.join_next()).await;
        self.servers.shutdown().await;
        ended.context("the last changes were not stored: the store does not answer")?.unwrap_or(Ok(Ok(())))?
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Open connections and handles outlive the tasks, and must not go on deciding.
        self.handle.0.tenure.lock().retire();
        *self.handle.0.term.lock() = None;
    }
}
