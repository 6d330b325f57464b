//! Which of the sidecars that share a store is active.
//!
//! The active one holds a lease in the store, and its writes are fenced by the lease's epoch. A standby takes over
//! when the lease has run out *and* the holder has stopped answering it. So the holder can go on through an outage of
//! the store for as long as all standbys follow it (see [`tenure`]). If one does not, the holder stops serving, and
//! proxies keep to their safe parts. Of a newcomer that has taken over, it learns through the proxies.

mod peers;
mod tenure;

use std::time::Duration;

use anyhow::{Context, Result};
use sluice_governor::{Policy, Span};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub use peers::Credentials;
pub use tenure::Tenure;

use crate::Handle;
use crate::handle::note_fault;
use crate::store::{Bid, Claim, Intent, Leader, LeaseState, StoreError};
use crate::term::Term;
use peers::Follower;

const BEAT: Duration = Duration::from_millis(250);
/// Short enough that a holder learns of a silent store well before its lease ends.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Candidate {
    pub handle: Handle,
    /// Where standbys reach this sidecar.
    pub address: String,
    pub credentials: Credentials,
    pub policy: Policy,
    /// The holder of the lease when this sidecar started.
    pub found: Option<Leader>,
}

impl Candidate {
    /// Stands by and serves in turn, until `stop` says so or the store proves unusable.
    pub async fn run(self, mut stop: watch::Receiver<bool>) -> Result<()> {
        let shared = &self.handle.0;
        let outcome = loop {
            let elected = tokio::select! {
                elected = self.stand_by() => elected,
                _ = stop.wait_for(|stop| *stop) => break Ok(()),
            };
            let ended = match elected {
                Ok(epoch) => tokio::select! {
                    served = self.serve(epoch, &mut stop) => Some(served),
                    deposed = self.hold_lease(epoch) => deposed.err().map(|error| Err(error.into())),
                },
                Err(error) => Some(Err(error.into())),
            };
            *shared.term.lock() = None;
            *shared.tenure.lock() = Tenure::default();
            shared.faults.lock().commit = None;
            match ended {
                Some(outcome) => break outcome,
                None => tracing::warn!("another sidecar has taken over"),
            }
        };
        // If this fails, the lease runs out by itself.
        let _ = timeout(CLAIM_TIMEOUT, shared.store.resign(shared.id)).await;
        outcome
    }

    /// `None` if the store did not answer. An error is for good.
    pub async fn claim(&self, intent: Intent) -> Result<Option<Claim>, StoreError> {
        let shared = &self.handle.0;
        let asked = shared.clock.uptime();
        let claim = shared.store.claim(Bid { id: shared.id, address: &self.address, intent });
        let outcome = timeout(CLAIM_TIMEOUT, claim).await.unwrap_or_else(|_| Err(StoreError::timed_out()));
        match outcome {
            Err(error) if error.is_permanent() => return Err(error),
            Ok(Claim::Won { .. }) if shared.store.is_local() => shared.tenure.lock().locked(),
            Ok(Claim::Won { ref standbys, .. }) => shared.tenure.lock().renewed(asked, standbys),
            _ => {}
        }
        note_fault(&mut shared.faults.lock().claim, "reach the store", &outcome);
        Ok(outcome.ok())
    }

    /// Returns the epoch once this sidecar holds the lease.
    async fn stand_by(&self) -> Result<u64, StoreError> {
        let mut follower = Follower::new(self.handle.0.id, self.credentials.clone());
        let last_seen = watch::Sender::new(self.found.clone());
        let address = || last_seen.borrow().as_ref().and_then(|leader| leader.address.clone());
        loop {
            // Side by side, because a store that hangs must not silence a standby.
            let follow = async {
                loop {
                    sleep(BEAT).await;
                    if let Some(address) = address() {
                        follower.follow(&address).await;
                    }
                }
            };
            tokio::select! {
                vacant = self.until_vacant(&last_seen) => vacant?,
                () = follow => {}
            }
            let resigned = last_seen.borrow().as_ref().filter(|it| it.lease == LeaseState::Resigned).map(|it| it.id);
            if resigned.is_none()
                && let Some(address) = address()
            {
                follower.follow(&address).await;
            }
            if follower.pledged_to().is_none_or(|leader| Some(leader) == resigned)
                && let Some(Claim::Won { epoch, now, .. }) = self.claim(Intent::Take).await?
            {
                self.handle.0.clock.set(now);
                return Ok(epoch);
            }
            sleep(BEAT).await;
        }
    }

    async fn until_vacant(&self, last_seen: &watch::Sender<Option<Leader>>) -> Result<(), StoreError> {
        loop {
            match self.claim(Intent::Watch).await? {
                // A store that came back empty says nothing about who is still serving.
                Some(Claim::Lost(None)) => return Ok(()),
                Some(Claim::Lost(Some(leader))) => {
                    let vacant = leader.lease != LeaseState::Live || leader.id == self.handle.0.id;
                    last_seen.send_replace(Some(leader));
                    if vacant {
                        return Ok(());
                    }
                }
                _ => {}
            }
            sleep(BEAT).await;
        }
    }

    /// Returns when another sidecar has the lease.
    async fn hold_lease(&self, epoch: u64) -> Result<(), StoreError> {
        let shared = &self.handle.0;
        loop {
            sleep(BEAT).await;
            let claim = self.claim(Intent::Renew { epoch }).await?;
            let has_rival = shared.term.lock().as_mut().is_some_and(|term| {
                term.authority.set_isolated(claim.is_none() && !shared.store.is_local());
                term.authority.has_rival()
            });
            match claim {
                Some(Claim::Lost(_)) => return Ok(()),
                Some(Claim::Won { now, restored, .. }) => {
                    // A monotonic clock stands still while its machine sleeps.
                    if shared.store.is_local() && now - shared.clock.now() > Span::MINUTE {
                        shared.clock.set(now);
                    }
                    if restored && let Some(term) = &mut *shared.term.lock() {
                        term.rewrite();
                        shared.write_now.notify_one();
                    }
                }
                None if has_rival => shared.tenure.lock().yield_to_rival(),
                None => shared.tenure.lock().store_failed(shared.clock.uptime()),
            }
        }
    }

    async fn serve(&self, epoch: u64, stop: &mut watch::Receiver<bool>) -> Result<()> {
        let shared = &self.handle.0;
        let term = loop {
            match Term::load(&*shared.store, &shared.clock, epoch, &self.policy).await {
                Ok(term) => break term,
                Err(error) if error.is_permanent() => return Err(error.into()),
                Err(_) if *stop.borrow() => return Ok(()),
                failed => note_fault(&mut shared.faults.lock().commit, "read the store", &failed),
            }
            sleep(BEAT).await;
        };
        *shared.term.lock() = Some(term);
        self.handle.write_behind(stop).await.context("the last changes were not stored")
    }
}
