//! The ledger, and a few other values, in the data that the workers of one Envoy share.
//!
//! Shared keys can never be deleted, so scopes that traffic names live in a table of fixed size.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Time;
use crate::ledger::{Ledger, Record, Step};
use crate::pattern::stable_hash;
use crate::policy::Key;

/// Starts every key. It changes with the layout of any value, since shared data outlives a new module.
const LAYOUT: &str = "sluice1/";
const SHARDS: u64 = 8192;
const SHARD_SIZE: usize = 16;

/// A store with compare-and-swap, as proxy-wasm offers.
pub trait SharedData {
    /// The value and its version.
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)>;

    /// Stores the value unless the key's version has changed, or, with no version, unless the key exists.
    /// Says whether it was stored.
    fn set(&self, key: &str, value: &[u8], version: Option<u32>) -> bool;
}

type Shard = Vec<(Key, Record)>;

pub struct SharedLedger<S> {
    data: S,
    /// The records read for the decision at hand, with their versions, so that taking needs no second read.
    read: Vec<(Key, Record, Option<u32>)>,
    /// The scopes written since this was last emptied.
    pub(super) written: Vec<Key>,
    /// Tells a new record in the table from an earlier one of the same name.
    pub(super) now: Time,
    name: String,
    bytes: Vec<u8>,
}

impl<S: SharedData> SharedLedger<S> {
    pub fn new(data: S) -> Self {
        let (read, written, bytes) = Default::default();
        SharedLedger { data, read, written, now: Time::default(), name: LAYOUT.into(), bytes }
    }

    fn name(&mut self, key: &str) {
        self.name.truncate(LAYOUT.len());
        self.name.push_str(key);
    }

    /// A value that is missing, or that cannot be read, is as new.
    fn load<T: DeserializeOwned + Default>(&mut self, key: &str) -> (T, Option<u32>) {
        self.name(key);
        match self.data.get(&self.name) {
            Some((bytes, version)) => (postcard::from_bytes(&bytes).unwrap_or_default(), Some(version)),
            None => (T::default(), None),
        }
    }

    fn store<T: Serialize>(&mut self, key: &str, value: &T, version: Option<u32>) -> bool {
        self.name(key);
        self.bytes.clear();
        self.bytes = postcard::to_extend(value, std::mem::take(&mut self.bytes)).unwrap_or_default();
        self.data.set(&self.name, &self.bytes, version)
    }

    pub(super) fn get<T: DeserializeOwned + Default>(&mut self, key: &str) -> T {
        self.load(key).0
    }

    pub(super) fn update<T, R>(&mut self, key: &str, mut change: impl FnMut(&mut T) -> Step<R>) -> R
    where
        T: Serialize + DeserializeOwned + Default,
    {
        loop {
            let (mut value, version) = self.load(key);
            match change(&mut value) {
                Step::Keep(result) => return result,
                Step::Write(result) if self.store(key, &value, version) => return result,
                Step::Write(_) => {}
            }
        }
    }

    /// The keys of all scopes in the table.
    pub(super) fn named_keys(&mut self) -> Vec<Key> {
        (0..SHARDS).flat_map(|shard| self.get::<Shard>(&format!("table/{shard}"))).map(|(key, _)| key).collect()
    }

    fn apply_in_table<R>(&mut self, key: &Key, mut change: impl FnMut(&mut Record) -> Step<R>) -> (R, bool) {
        let now = self.now;
        self.update(&format!("table/{}", stable_hash(key) % SHARDS), |shard: &mut Shard| {
            let known = shard.iter().position(|(name, _)| name == key).map(|place| shard.remove(place).1);
            let mut record = known.unwrap_or_else(|| Record { born: now.0, ..Record::default() });
            match change(&mut record) {
                Step::Keep(result) => Step::Keep((result, false)),
                Step::Write(result) => {
                    // The least recently written come first, and an idle one makes way before a busy one.
                    if shard.len() >= SHARD_SIZE {
                        shard.remove(shard.iter().position(|(_, record)| record.is_idle(now)).unwrap_or(0));
                    }
                    shard.push((key.clone(), record));
                    Step::Write((result, true))
                }
            }
        })
    }

    fn apply_to_own_key<R>(&mut self, key: &Key, mut change: impl FnMut(&mut Record) -> Step<R>) -> (R, bool) {
        loop {
            let place = self.read.iter().position(|(known, ..)| known == key).unwrap_or_else(|| {
                let (record, version) = self.load(key);
                self.read.push((key.clone(), record, version));
                self.read.len() - 1
            });
            let Some((_, record, _)) = self.read.get_mut(place) else { continue };
            match change(record) {
                Step::Keep(result) => return (result, false),
                Step::Write(result) => {
                    let (_, record, version) = self.read.swap_remove(place);
                    if self.store(key, &record, version) {
                        return (result, true);
                    }
                }
            }
        }
    }
}

impl<S: SharedData> Ledger for SharedLedger<S> {
    fn apply<R>(&mut self, key: &Key, change: impl FnMut(&mut Record) -> Step<R>) -> R {
        let (result, written) =
            if key.contains('#') { self.apply_in_table(key, change) } else { self.apply_to_own_key(key, change) };
        if written {
            self.written.push(key.clone());
        }
        result
    }

    fn refresh(&mut self) {
        self.read.clear();
    }
}
