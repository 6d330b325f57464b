//! Where the sidecar keeps what must outlive it.
//!
//! A store knows two things. One is the lease, which says who may write. The other is rows of bytes, found by table,
//! position and key, and changed in atomic batches. A position is a bucket of time, a page or a serial number; old
//! ones are dropped whole.

mod batch;
mod location;
mod redis;
mod replay;
mod sqlite;

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use sluice_governor::{Span, Time};

pub use batch::Batch;
pub use location::{Location, RedisLocation};
pub(crate) use replay::Replay;

use crate::Step;

/// The version of all that is stored. A store that holds a higher one is refused and left as it is.
pub const FORMAT: u64 = 1;
/// How long a lease lasts after its last renewal.
pub const LEASE: Span = Span(2500);
/// The one position of the tables that hold no history.
pub const PRESENT: u64 = 0;

#[async_trait::async_trait]
pub trait Store: Send + Sync {
    fn kind(&self) -> &'static str;

    /// The store is a file of this machine: its lease lasts as long as the process, and its clock is the system's.
    fn is_local(&self) -> bool;

    async fn claim(&self, bid: Bid<'_>) -> Result<Claim, StoreError>;

    /// Gives up the lease, or the place among the standbys.
    async fn resign(&self, id: u64) -> Result<(), StoreError>;

    /// Applies all of `batch` or none, and returns the serial of the epoch's previous commit, or 0.
    async fn commit(&self, fence: Fence, batch: Arc<Batch>) -> Result<u64, StoreError>;

    /// The rows at `positions` in the order of their positions; with `key`, only those that have it.
    async fn read(&self, table: Table, positions: Range<u64>, key: Option<&[u8]>) -> Result<Vec<Row>, StoreError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    /// The settings, and how far the logs have got.
    Sidecar,
    /// Counts, leases, cooldowns and rollouts.
    Authority,
    /// The last batch of usage from each worker.
    Sources,
    Audit,
    Notes,
    Usage(Step),
    Samples(Step),
}

impl Table {
    pub const fn name(self) -> &'static str {
        match self {
            Table::Sidecar => "sidecar",
            Table::Authority => "authority",
            Table::Sources => "sources",
            Table::Audit => "audit",
            Table::Notes => "notes",
            Table::Usage(Step::Minute) => "usage-minute",
            Table::Usage(Step::Hour) => "usage-hour",
            Table::Usage(Step::Day) => "usage-day",
            Table::Samples(Step::Minute) => "samples-minute",
            Table::Samples(Step::Hour) => "samples-hour",
            Table::Samples(Step::Day) => "samples-day",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub position: u64,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

impl Row {
    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, StoreError> {
        serde_json::from_slice(&self.value).map_err(StoreError::damaged)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Bid<'a> {
    pub id: u64,
    /// Where standbys reach the bidder.
    pub address: &'a str,
    pub intent: Intent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// Only look, and be counted as a standby.
    Watch,
    /// Begin a new epoch, unless another's lease is live.
    Take,
    Renew {
        epoch: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    Won {
        epoch: u64,
        /// The store's clock.
        now: Time,
        standbys: Vec<u64>,
        /// The store had lost this epoch, and so its writes.
        restored: bool,
    },
    /// With the last holder, if there is one.
    Lost(Option<Leader>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    pub id: u64,
    /// A local store has none: its lease cannot run out under a living holder, so there is nobody to ask.
    pub address: Option<String>,
    pub lease: LeaseState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    Live,
    Lapsed,
    Resigned,
}

/// A commit counts only from the lease's holder, in its epoch, and with a serial above every earlier one. So neither
/// a deposed sidecar nor a commit that was given up for lost can overwrite newer rows.
#[derive(Clone, Copy, Debug)]
pub struct Fence {
    pub id: u64,
    pub epoch: u64,
    pub serial: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Unavailable(String),
    #[error("this sidecar does not hold the lease")]
    Fenced,
    #[error("it holds format {0} and this release reads format {FORMAT}; it is left as it is, for a newer release")]
    NewerFormat(u64),
    #[error("the stored data cannot be read and is left as it is: {0}")]
    Damaged(String),
}

impl StoreError {
    pub fn is_permanent(&self) -> bool {
        matches!(self, StoreError::NewerFormat(_) | StoreError::Damaged(_))
    }

    pub(crate) fn unavailable(error: impl Display) -> StoreError {
        StoreError::Unavailable(error.to_string())
    }

    pub(crate) fn damaged(error: impl Display) -> StoreError {
        StoreError::Damaged(error.to_string())
    }

    pub(crate) fn timed_out() -> StoreError {
        StoreError::unavailable("the store did not answer in time")
    }
}
