//! Redis or Valkey. Each call is one script, and so atomic.
//!
//! | Key | Holds |
//! |---|---|
//! | `{PREFIX}:lease` | A hash: the format, the holder, its address, epoch and last serial, and the expiry. |
//! | `{PREFIX}:standbys` | A sorted set of ids, by when they are forgotten. |
//! | `{PREFIX}:TABLE` | A sorted set of the table's positions. |
//! | `{PREFIX}:TABLE:POSITION` | A hash of rows. |

mod link;

use std::ops::Range;
use std::sync::Arc;

use redis::{Script, ScriptInvocation};
use sluice_governor::{Span, Time};

use super::{
    Batch, Bid, Claim, FORMAT, Fence, Intent, LEASE, Leader, LeaseState, RedisLocation, Row, Store, StoreError, Table,
};
use link::Link;

/// How long a silent standby is still reckoned with.
const STANDBY_MEMORY: Span = Span::seconds(10);
/// Lua can pass only some thousand arguments to one command.
const ROWS_PER_COMMAND: usize = 1000;

pub struct Redis {
    /// A connection for each kind of call, so that a renewal never queues behind a large write or read.
    leases: Link,
    writes: Link,
    reads: Link,
    prefix: String,
    claim: Script,
    resign: Script,
    commit: Script,
    read: Script,
}

impl Redis {
    pub fn new(location: &RedisLocation) -> anyhow::Result<Redis> {
        Ok(Redis {
            leases: Link::new(location)?,
            writes: Link::new(location)?,
            reads: Link::new(location)?,
            prefix: location.prefix.clone(),
            claim: Script::new(include_str!("claim.lua")),
            resign: Script::new(include_str!("resign.lua")),
            commit: Script::new(include_str!("commit.lua")),
            read: Script::new(include_str!("read.lua")),
        })
    }

    fn key(&self, name: &str) -> String {
        format!("{{{}}}:{name}", self.prefix)
    }

    fn on_lease<'a>(&self, script: &'a Script) -> ScriptInvocation<'a> {
        script.key(&[self.key("lease"), self.key("standbys")])
    }
}

#[async_trait::async_trait]
impl Store for Redis {
    fn kind(&self) -> &'static str {
        "redis"
    }

    fn is_local(&self) -> bool {
        false
    }

    async fn claim(&self, bid: Bid<'_>) -> Result<Claim, StoreError> {
        let intent = match bid.intent {
            Intent::Watch => ("watch", 0),
            Intent::Take => ("take", 0),
            Intent::Renew { epoch } => ("renew", epoch),
        };
        let mut call = self.on_lease(&self.claim);
        call.arg((FORMAT, bid.id, bid.address, intent, LEASE.0, STANDBY_MEMORY.0));
        let (outcome, number, address, now, standbys): (String, u64, String, u64, _) = self.leases.run(&call).await?;
        let held = |lease| Claim::Lost(Some(Leader { id: number, address: Some(address), lease }));
        Ok(match &*outcome {
            "newer" => return Err(StoreError::NewerFormat(number)),
            "won" | "restored" => Claim::Won { epoch: number, now: Time(now), standbys, restored: outcome != "won" },
            "live" => held(LeaseState::Live),
            "lapsed" => held(LeaseState::Lapsed),
            "resigned" => held(LeaseState::Resigned),
            _ => Claim::Lost(None),
        })
    }

    async fn resign(&self, id: u64) -> Result<(), StoreError> {
        self.leases.run(self.on_lease(&self.resign).arg(id)).await
    }

    async fn commit(&self, fence: Fence, batch: Arc<Batch>) -> Result<u64, StoreError> {
        let mut call = self.on_lease(&self.commit);
        call.arg((fence.id, fence.epoch, fence.serial));
        for (table, end) in &batch.drops {
            call.arg(("DROP", self.key(table.name()), end, 0));
        }
        for ((table, position), writes) in &batch.writes {
            let index = self.key(table.name());
            let puts: Vec<_> = writes.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))).collect();
            for rows in puts.chunks(ROWS_PER_COMMAND) {
                call.arg(("HSET", &index, position, 2 * rows.len(), rows));
            }
            let deletes: Vec<_> = writes.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| key).collect();
            for keys in deletes.chunks(ROWS_PER_COMMAND) {
                call.arg(("HDEL", &index, position, keys.len(), keys));
            }
        }
        self.writes.run::<Option<u64>>(&call).await?.ok_or(StoreError::Fenced)
    }

    async fn read(&self, table: Table, positions: Range<u64>, key: Option<&[u8]>) -> Result<Vec<Row>, StoreError> {
        type Position = (u64, Vec<(Vec<u8>, Vec<u8>)>);
        let mut call = self.read.key(self.key(table.name()));
        let found: Vec<Position> = self.reads.run(call.arg((positions.start, positions.end, key))).await?;
        let rows = |(position, rows): Position| rows.into_iter().map(move |(key, value)| Row { position, key, value });
        Ok(found.into_iter().flat_map(rows).collect())
    }
}
