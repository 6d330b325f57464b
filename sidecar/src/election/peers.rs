//! Both ends of the call by which a standby follows the active sidecar.

use std::time::Duration;

use sluice_governor::Span;
use sluice_proto::v1::standby_client::StandbyClient;
use sluice_proto::v1::standby_server::Standby;
use sluice_proto::v1::{Beat, Pledge};
use tokio::time::{Instant, timeout};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Response, Status};

use crate::access::Present;
use crate::store::LEASE;
use crate::{Error, Handle, Token};

const CALL_TIMEOUT: Duration = Duration::from_millis(500);

#[tonic::async_trait]
impl Standby for Handle {
    async fn follow(&self, request: Request<Pledge>) -> Result<Response<Beat>, Status> {
        let Pledge { standby, heard } = request.into_inner();
        let (mut tenure, uptime) = (self.0.tenure.lock(), self.0.clock.uptime());
        if !tenure.holds(uptime) {
            return Err(Error::Inactive.into());
        }
        if let Some(beat) = heard.filter(|beat| beat.sidecar == self.0.id) {
            tenure.confirmed(standby, Span(beat.uptime));
        }
        Ok(Response::new(Beat { sidecar: self.0.id, uptime: uptime.0 }))
    }
}

/// How to call other sidecars.
#[derive(Clone)]
pub struct Credentials {
    pub token: Option<Token>,
    pub tls: Option<ClientTlsConfig>,
}

pub struct Follower {
    id: u64,
    credentials: Credentials,
    channel: Option<(String, Channel)>,
    heard: Option<(Beat, Instant)>,
}

impl Follower {
    pub fn new(id: u64, credentials: Credentials) -> Follower {
        Follower { id, credentials, channel: None, heard: None }
    }

    /// The sidecar that has this one's word not to take over now.
    pub fn pledged_to(&self) -> Option<u64> {
        self.heard.filter(|(_, at)| at.elapsed() < Duration::from_millis(LEASE.0)).map(|(beat, _)| beat.sidecar)
    }

    /// An answer renews the pledge. No answer is the expected way to learn that a sidecar is gone.
    pub async fn follow(&mut self, address: &str) {
        match timeout(CALL_TIMEOUT, self.call(address)).await {
            Ok(Ok(beat)) => self.heard = Some((beat, Instant::now())),
            _ => self.channel = None,
        }
    }

    async fn call(&mut self, address: &str) -> anyhow::Result<Beat> {
        let channel = match &self.channel {
            Some((connected, channel)) if connected == address => channel.clone(),
            _ => {
                let endpoint = match self.credentials.tls.clone() {
                    Some(tls) => Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?,
                    None => Endpoint::from_shared(format!("http://{address}"))?,
                };
                self.channel.insert((address.into(), endpoint.connect().await?)).1.clone()
            }
        };
        let mut client = StandbyClient::with_interceptor(channel, Present(self.credentials.token.clone()));
        let pledge = Pledge { standby: self.id, heard: self.heard.map(|(beat, _)| beat) };
        Ok(client.follow(pledge).await?.into_inner())
    }
}
