//! The embedded store. Its lease is a lock on a file beside the database, which the system frees when a process dies.

use std::fs::{self, File, TryLockError};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, TransactionBehavior::Immediate, params};

use super::{Batch, Bid, Claim, FORMAT, Fence, Intent, Leader, LeaseState, Row, Store, StoreError, Table};
use crate::clock::system_time;

/// "Slui", in the file's header.
const APPLICATION_ID: u64 = 0x536c_7569;

/// Not `WITHOUT ROWID`: values can be large, and would be read for each comparison of keys.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS lease (only INTEGER PRIMARY KEY CHECK (only = 0), epoch INTEGER, serial INTEGER);
    CREATE TABLE IF NOT EXISTS rows (
        name TEXT, position INTEGER, key BLOB, value BLOB NOT NULL, PRIMARY KEY (name, position, key)
    );
    INSERT OR IGNORE INTO lease VALUES (0, 0, 0);";

/// With thousands of keys in use every batch rewrites the same 10 or 20 MiB of pages. The cache holds them, and the log
/// takes several versions of each before one is copied into the database.
const WRITER_SETTINGS: &str = "
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 16384";

pub struct Sqlite {
    writer: Arc<Mutex<Connection>>,
    /// Its own connection, so that a long query holds up no write.
    reader: Arc<Mutex<Connection>>,
    lock: File,
    /// The id and epoch that the lock is held for.
    holder: Mutex<Option<(u64, u64)>>,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> StoreError {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => StoreError::damaged(error),
            _ => StoreError::unavailable(error),
        }
    }
}

impl Sqlite {
    pub fn open(path: &Path) -> anyhow::Result<Sqlite> {
        let private = |path: &Path| File::options().append(true).create(true).mode(0o600).open(path);
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        // Closing any descriptor of a file drops the locks that SQLite holds on it in this process.
        if !path.exists() {
            private(path)?;
        }
        let path = path.canonicalize()?;
        let writer = Connection::open(&path)?;
        check_format(&writer)?;
        let (reader, lock) = (Connection::open(&path)?, private(&path.with_added_extension("lock"))?);
        Ok(Sqlite { writer: Arc::new(writer.into()), reader: Arc::new(reader.into()), lock, holder: Mutex::new(None) })
    }
}

/// Says whether the tables exist.
fn check_format(connection: &Connection) -> Result<bool, StoreError> {
    let header = "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
    match connection.query_row(header, [], |row| <(i64, i64, i64)>::try_from(row))? {
        (0, 0, 0) => Ok(false),
        (application, ..) if application as u64 != APPLICATION_ID => Err(StoreError::damaged("it is not Sluice's")),
        (_, format, _) if format as u64 > FORMAT => Err(StoreError::NewerFormat(format as u64)),
        _ => Ok(true),
    }
}

fn begin_epoch(connection: &mut Connection) -> Result<u64, StoreError> {
    check_format(connection)?;
    connection.execute_batch(WRITER_SETTINGS)?;
    let transaction = connection.transaction_with_behavior(Immediate)?;
    transaction.execute_batch(&format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}"))?;
    transaction.execute_batch(SCHEMA)?;
    let next = "UPDATE lease SET epoch = epoch + 1, serial = 0 RETURNING epoch";
    let epoch = transaction.query_row(next, [], |row| row.get(0))?;
    transaction.commit()?;
    Ok(epoch)
}

fn apply(connection: &mut Connection, fence: Fence, batch: &Batch) -> Result<u64, StoreError> {
    let transaction = connection.transaction_with_behavior(Immediate)?;
    let (epoch, previous): (u64, u64) =
        transaction.query_row("SELECT epoch, serial FROM lease", [], |row| row.try_into())?;
    if fence.epoch != epoch || fence.serial <= previous {
        return Err(StoreError::Fenced);
    }
    transaction.execute("UPDATE lease SET serial = ?", [fence.serial])?;
    for (table, end) in &batch.drops {
        transaction.execute("DELETE FROM rows WHERE name = ? AND position < ?", params![table.name(), end])?;
    }
    let mut put =
        transaction.prepare_cached("INSERT INTO rows VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET value = ?4")?;
    let mut delete = transaction.prepare_cached("DELETE FROM rows WHERE name = ? AND position = ? AND key = ?")?;
    for ((table, position), writes) in &batch.writes {
        for (key, value) in writes {
            match value {
                Some(value) => put.execute(params![table.name(), position, key, value])?,
                None => delete.execute(params![table.name(), position, key])?,
            };
        }
    }
    drop((put, delete));
    transaction.commit()?;
    Ok(previous)
}

fn select(connection: &Connection, table: Table, at: Range<u64>, key: Option<&[u8]>) -> Result<Vec<Row>, StoreError> {
    if !check_format(connection)? {
        return Ok(Vec::new());
    }
    let mut query = connection.prepare_cached(
        "SELECT position, key, value FROM rows
         WHERE name = ?1 AND position >= ?2 AND position < ?3 AND (?4 IS NULL OR key = ?4) ORDER BY position",
    )?;
    let rows = query.query_map(params![table.name(), at.start, at.end, key], |row| {
        Ok(Row { position: row.get(0)?, key: row.get(1)?, value: row.get(2)? })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

async fn with<T: Send + 'static>(
    connection: &Arc<Mutex<Connection>>,
    work: impl FnOnce(&mut Connection) -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let connection = connection.clone();
    tokio::task::spawn_blocking(move || work(&mut connection.lock())).await.map_err(StoreError::unavailable)?
}

#[async_trait::async_trait]
impl Store for Sqlite {
    fn kind(&self) -> &'static str {
        "sqlite"
    }

    fn is_local(&self) -> bool {
        true
    }

    async fn claim(&self, bid: Bid<'_>) -> Result<Claim, StoreError> {
        let won = |epoch| Ok(Claim::Won { epoch, now: system_time(), standbys: Vec::new(), restored: false });
        let held_by = |id| Ok(Claim::Lost(Some(Leader { id, address: None, lease: LeaseState::Live })));
        let holder = *self.holder.lock();
        match (bid.intent, holder) {
            (Intent::Renew { epoch }, _) if holder == Some((bid.id, epoch)) => return won(epoch),
            (Intent::Take, Some((id, _))) if id == bid.id => {}
            (_, Some((id, _))) => return held_by(id),
            (_, None) => {}
        }
        match self.lock.try_lock() {
            Ok(()) if bid.intent == Intent::Take => {
                let epoch = with(&self.writer, begin_epoch).await?;
                *self.holder.lock() = Some((bid.id, epoch));
                won(epoch)
            }
            Ok(()) => self.lock.unlock().map(|()| Claim::Lost(None)).map_err(StoreError::unavailable),
            Err(TryLockError::WouldBlock) => held_by(0),
            Err(TryLockError::Error(error)) => Err(StoreError::unavailable(error)),
        }
    }

    async fn resign(&self, _id: u64) -> Result<(), StoreError> {
        *self.holder.lock() = None;
        self.lock.unlock().map_err(StoreError::unavailable)
    }

    async fn commit(&self, fence: Fence, batch: Arc<Batch>) -> Result<u64, StoreError> {
        if *self.holder.lock() != Some((fence.id, fence.epoch)) {
            return Err(StoreError::Fenced);
        }
        with(&self.writer, move |connection| apply(connection, fence, &batch)).await
    }

    async fn read(&self, table: Table, positions: Range<u64>, key: Option<&[u8]>) -> Result<Vec<Row>, StoreError> {
        let key = key.map(<[u8]>::to_vec);
        with(&self.reader, move |connection| select(connection, table, positions, key.as_deref())).await
    }
}
