//! What all parts of one sidecar share.

use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard, RwLock};
use serde::Serialize;
use sluice_governor::fleet::Authority;
use sluice_governor::usage::Tally;
use sluice_governor::{PolicyError, Time};
use tokio::sync::Notify;

use crate::clock::Clock;
use crate::election::Tenure;
use crate::store::{Store, StoreError};
use crate::term::Term;

/// A running sidecar, as the admin API sees it. Clones are cheap.
///
/// Changes by operators are in `settings.rs`, and the stored history is in `history/query.rs`.
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<Shared>);

type TallyListener = Box<dyn Fn(&Tally) + Send + Sync>;

pub(crate) struct Shared {
    /// Random, for one start.
    pub id: u64,
    pub clock: Clock,
    pub store: Box<dyn Store>,
    /// Present from winning the lease to losing it.
    pub term: Mutex<Option<Term>>,
    pub tenure: Mutex<Tenure>,
    /// Asks for a write before the next one is due.
    pub write_now: Notify,
    pub faults: Mutex<Faults>,
    pub tally_listeners: RwLock<Vec<TallyListener>>,
}

/// How the last calls to the store ended.
#[derive(Default)]
pub(crate) struct Faults {
    pub claim: Option<String>,
    pub commit: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this sidecar is not the active one")]
    Inactive,
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The overrides do not fit the policy.
    #[error(transparent)]
    Policy(#[from] PolicyError),
}

#[derive(Clone, Debug, Serialize)]
pub struct Health {
    pub active: bool,
    /// Rises with each takeover. A standby has none.
    pub epoch: Option<u64>,
    pub standbys: usize,
    /// `sqlite` or `redis`.
    pub store: &'static str,
    /// Why the store cannot be used at present.
    pub store_error: Option<String>,
    /// Everything up to this time is durable.
    pub stored_at: Option<Time>,
}

impl Handle {
    pub(crate) fn new(id: u64, store: Box<dyn Store>) -> Handle {
        Handle(Arc::new(Shared {
            id,
            clock: Clock::new(),
            store,
            term: Mutex::default(),
            tenure: Mutex::default(),
            write_now: Notify::new(),
            faults: Mutex::default(),
            tally_listeners: RwLock::default(),
        }))
    }

    /// The clock of every time that the authority and the history state.
    pub fn now(&self) -> Time {
        self.0.clock.now()
    }

    pub fn is_active(&self) -> bool {
        self.term().is_ok()
    }

    pub fn health(&self) -> Health {
        let term = self.0.term.lock().as_ref().map(|term| (term.epoch, term.stored_at));
        let (active, standbys) = (self.is_active(), self.0.tenure.lock().standbys());
        let faults = self.0.faults.lock();
        Health {
            active,
            epoch: term.map(|(epoch, _)| epoch),
            standbys,
            store: self.0.store.kind(),
            store_error: faults.claim.clone().or_else(|| faults.commit.clone()),
            stored_at: term.and_then(|(_, stored_at)| stored_at),
        }
    }

    /// Every proxy's report waits while `look` runs.
    pub fn with_authority<T>(&self, look: impl FnOnce(&mut Authority, Time) -> T) -> Result<T, Error> {
        let mut term = self.term()?;
        Ok(look(&mut term.authority, self.now()))
    }

    /// Calls `listener` once with each batch of usage as it is accepted, whether or not the store is up.
    pub fn on_tally(&self, listener: impl Fn(&Tally) + Send + Sync + 'static) {
        self.0.tally_listeners.write().push(Box::new(listener));
    }

    /// The term, if this sidecar may act on it now.
    pub(crate) fn term(&self) -> Result<MappedMutexGuard<'_, Term>, Error> {
        let term = MutexGuard::try_map(self.0.term.lock(), Option::as_mut).ok();
        term.filter(|_| self.0.tenure.lock().holds(self.0.clock.uptime())).ok_or(Error::Inactive)
    }
}

/// Keeps the outcome of a call to the store in `fault`, and logs when it starts or stops failing.
pub(crate) fn note_fault<T>(fault: &mut Option<String>, call: &str, outcome: &Result<T, StoreError>) {
    let new = outcome.as_ref().err().map(StoreError::to_string);
    match (&*fault, &new) {
        (None, Some(error)) => tracing::warn!("cannot {call}: {error}"),
        (Some(_), None) => tracing::info!("can {call} again"),
        _ => {}
    }
    *fault = new;
}
