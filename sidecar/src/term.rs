//! One stretch of being the active sidecar: all that it holds in memory, read once and then written behind.
//!
//! Changes collect in one batch, in which a later value replaces an earlier. A batch that could not be written is
//! kept, so an outage of the store costs memory in proportion to the state and not to the traffic.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sluice_governor::fleet::{Authority, Reply, Report, Ticket, Verdict, Withdrawal};
use sluice_governor::usage::UsageBatch;
use sluice_governor::{Overrides, Policy, Span, Time};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::calls::Calls;
use crate::clock::Clock;
use crate::handle::note_fault;
use crate::history::History;
use crate::store::{Batch, Fence, PRESENT, Replay, Store, StoreError, Table};
use crate::{Handle, Settings};

const WRITE_INTERVAL: Duration = Duration::from_millis(400);
/// With nothing to write, a write this often still finds out whether the store works and has kept its data.
const IDLE_WRITE_INTERVAL: Span = Span::seconds(5);
/// A worker that has been silent this long is forgotten.
const SOURCE_MEMORY: Span = Span(2 * Span::DAY.0);

pub struct Term {
    pub epoch: u64,
    pub authority: Authority,
    pub calls: Calls,
    pub settings: Arc<Settings>,
    pub history: History,
    pub marks: Marks,
    pub unwritten: Batch,
    pub stored_at: Option<Time>,
    /// Some proxy has been given its leases.
    pub has_leased: bool,
    sources: HashMap<u64, Source>,
    sources_pruned_at: Time,
    /// The number of the last write that was tried, that was answered, and that left the store whole.
    serial: u64,
    answered: u64,
    durable: watch::Sender<u64>,
    /// A local store has no replica to fall back to, and needs none.
    replay: Option<Replay>,
}

/// How far the stored logs have got.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Marks {
    pub time: Time,
    pub audit: u64,
    pub note_page: u64,
}

/// A worker that sends usage.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Source {
    sequence: u64,
    heard_at: Time,
    /// The write that carries that batch.
    #[serde(skip)]
    serial: u64,
}

/// Tells when a change has been written.
pub struct Receipt {
    serial: u64,
    durable: watch::Receiver<u64>,
}

impl Marks {
    const KEY: &[u8] = b"marks";

    pub async fn read(store: &dyn Store) -> Result<Marks, StoreError> {
        read_or_default(store, Marks::KEY).await
    }
}

async fn read_or_default<T: DeserializeOwned + Default>(store: &dyn Store, key: &[u8]) -> Result<T, StoreError> {
    let rows = store.read(Table::Sidecar, PRESENT..PRESENT + 1, Some(key)).await?;
    rows.first().map_or_else(|| Ok(T::default()), |row| row.json())
}

fn write_entries(batch: &mut Batch, entries: Vec<(String, Option<String>)>) {
    for (key, value) in entries {
        batch.set(Table::Authority, PRESENT, key.as_bytes(), value.map(String::into_bytes));
    }
}

impl Source {
    fn key(id: u64) -> Vec<u8> {
        id.to_string().into_bytes()
    }
}

impl Receipt {
    pub async fn durable_within(mut self, patience: Duration) -> bool {
        matches!(timeout(patience, self.durable.wait_for(|durable| *durable >= self.serial)).await, Ok(Ok(_)))
    }
}

impl Term {
    pub async fn load(store: &dyn Store, clock: &Clock, epoch: u64, policy: &Policy) -> Result<Term, StoreError> {
        let text = |bytes| String::from_utf8(bytes).map_err(StoreError::damaged);
        let marks = Marks::read(store).await?;
        // A store whose clock went back must not reopen buckets that were closed.
        clock.set(clock.now().max(marks.time));
        let settings: Settings = read_or_default(store, Settings::KEY).await?;
        let history = History::load(store, marks.note_page, clock.now()).await?;
        let mut sources = HashMap::default();
        for row in store.read(Table::Sources, PRESENT..PRESENT + 1, None).await? {
            let source = row.json()?;
            sources.insert(text(row.key)?.parse().map_err(StoreError::damaged)?, source);
        }
        let mut entries = Vec::new();
        for row in store.read(Table::Authority, PRESENT..PRESENT + 1, None).await? {
            entries.push((text(row.key)?, text(row.value)?));
        }

        let now = clock.now();
        let mut authority = Authority::restore(entries, now).map_err(StoreError::damaged)?;
        if let Err(error) = authority.set_overrides(settings.revision, settings.overrides.clone()) {
            tracing::error!("the stored overrides do not fit the policy and are not in force: {error}");
        }
        authority.adopt(policy.with_overrides(&Overrides::default()).map_err(StoreError::damaged)?, now);
        Ok(Term {
            epoch,
            authority,
            calls: Calls::default(),
            settings: Arc::new(settings),
            history,
            marks,
            unwritten: Batch::default(),
            stored_at: None,
            has_leased: false,
            sources,
            sources_pruned_at: now,
            serial: 0,
            answered: 0,
            durable: watch::Sender::new(0),
            replay: (!store.is_local()).then(Replay::default),
        })
    }

    pub fn sync(&mut self, report: Report, now: Time) -> Reply {
        let reply = self.authority.sync(report, now);
        self.has_leased |= matches!(reply, Reply::Synced(_));
        self.tick(now);
        reply
    }

    /// The verdict, or where it will arrive.
    pub fn ask(&mut self, call: u64, ticket: Ticket, now: Time) -> Result<Verdict, oneshot::Receiver<Verdict>> {
        let name = Withdrawal { proxy: ticket.proxy, ticket: ticket.id };
        self.withdraw_ticket(name, now);
        self.authority.ask(call, ticket, now).ok_or_else(|| self.calls.open(call, name))
    }

    pub fn withdraw_ticket(&mut self, ticket: Withdrawal, now: Time) {
        if let Some(call) = self.calls.of(ticket) {
            self.withdraw(call, now);
        }
    }

    pub fn withdraw(&mut self, call: u64, now: Time) {
        self.calls.close(call);
        self.authority.withdraw(call, now);
    }

    /// Answers the calls whose wait is over.
    pub fn tick(&mut self, now: Time) {
        for (call, verdict) in self.authority.tick(now) {
            if let Some(waiter) = self.calls.close(call) {
                // A call that has just been cancelled withdraws by itself.
                let _ = waiter.send(verdict);
            }
        }
    }

    /// Says whether the batch is new. Its rows and its number go into the same write.
    pub fn record(&mut self, batch: &UsageBatch, now: Time) -> (bool, Receipt) {
        let source = self.sources.entry(batch.source).or_default();
        let new = batch.sequence > source.sequence;
        if new {
            *source = Source { sequence: batch.sequence, heard_at: now, serial: self.serial + 1 };
            self.unwritten.put_json(Table::Sources, PRESENT, &Source::key(batch.source), source);
            self.history.record(&batch.tally, now);
            self.authority.observe_rollouts(&batch.tally, now);
        }
        (new, Receipt { serial: source.serial, durable: self.durable.subscribe() })
    }

    /// For all changes so far.
    pub fn receipt(&self) -> Receipt {
        Receipt { serial: self.serial + 1, durable: self.durable.subscribe() }
    }

    fn take_batch(&mut self, now: Time) -> Option<Batch> {
        write_entries(&mut self.unwritten, self.authority.take_changes());
        self.history.write_changes(&mut self.unwritten, now);
        // Not at the start: workers that waited for this sidecar must first get to repeat their batches.
        if now - self.sources_pruned_at >= Span::HOUR {
            self.sources_pruned_at = now;
            for (id, _) in self.sources.extract_if(|_, source| now - source.heard_at > SOURCE_MEMORY) {
                self.unwritten.set(Table::Sources, PRESENT, &Source::key(id), None);
            }
        }
        if self.unwritten.is_empty() && now - self.marks.time < IDLE_WRITE_INTERVAL {
            return None;
        }
        self.marks = Marks { time: now, note_page: self.history.note_page(), ..self.marks };
        self.unwritten.put_json(Table::Sidecar, PRESENT, Marks::KEY, &self.marks);
        self.serial += 1;
        Some(mem::take(&mut self.unwritten))
    }

    /// Replaces the store's idea of the present with this term's.
    pub fn rewrite(&mut self) {
        let batch = &mut self.unwritten;
        batch.drop_before(Table::Authority, PRESENT + 1);
        write_entries(batch, self.authority.all_entries());
        self.sources.iter().for_each(|(id, source)| batch.put_json(Table::Sources, PRESENT, &Source::key(*id), source));
        self.settings.write(batch);
        self.history.write_open_buckets(batch);
    }

    /// `outcome` is the number of the write that the store had seen before this one.
    fn finish_write(&mut self, batch: Arc<Batch>, outcome: &Result<u64, StoreError>) {
        let batch = Arc::unwrap_or_clone(batch);
        let Ok(previous) = *outcome else { return self.put_back(batch) };
        // A higher number is that of a write with no answer, which may have been the one to meet a loss.
        if previous != mem::replace(&mut self.answered, self.serial) {
            tracing::warn!("the store may have lost writes; the last ones and the present state are written again");
            let earlier = self.replay.as_mut().map_or_default(Replay::take);
            self.put_back(batch);
            self.put_back(earlier);
            return self.rewrite();
        }
        self.durable.send_replace(self.serial);
        self.stored_at = Some(self.marks.time);
        if let Some(replay) = &mut self.replay {
            replay.keep(batch);
        }
    }

    /// Has a batch written again, ahead of all that is unwritten.
    fn put_back(&mut self, batch: Batch) {
        let newer = mem::replace(&mut self.unwritten, batch);
        self.unwritten.append(newer);
    }
}

impl Handle {
    /// Writes at intervals until `stop` says so, then stops serving and writes once more.
    pub(crate) async fn write_behind(&self, stop: &mut watch::Receiver<bool>) -> Result<(), StoreError> {
        while !*stop.borrow() {
            // A failure is logged, and its batch is tried again.
            let _ = self.write().await;
            tokio::select! {
                _ = timeout(WRITE_INTERVAL, self.0.write_now.notified()) => {}
                _ = stop.changed() => {}
            }
        }
        self.0.tenure.lock().retire();
        self.write().await
    }

    async fn write(&self) -> Result<(), StoreError> {
        let next = self.0.term.lock().as_mut().and_then(|term| {
            let batch = Arc::new(term.take_batch(self.now())?);
            Some((Fence { id: self.0.id, epoch: term.epoch, serial: term.serial }, batch))
        });
        let Some((fence, batch)) = next else { return Ok(()) };
        let outcome = self.0.store.commit(fence, batch.clone()).await;
        note_fault(&mut self.0.faults.lock().commit, "write to the store", &outcome);
        if let Some(term) = &mut *self.0.term.lock() {
            term.finish_write(batch, &outcome);
        }
        outcome.map(drop)
    }
}
