//! Changes that are stored together.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Table;

/// Values in the order of their keys, which is quickest for an index; `None` deletes.
type Writes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// A store applies the drops first. Applying a batch twice is the same as applying it once.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// Each table's positions below this one go.
    pub(super) drops: BTreeMap<Table, u64>,
    pub(super) writes: BTreeMap<(Table, u64), Writes>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.drops.is_empty() && self.writes.is_empty()
    }

    pub fn set(&mut self, table: Table, position: u64, key: &[u8], value: Option<Vec<u8>>) {
        self.writes.entry((table, position)).or_default().insert(key.to_vec(), value);
    }

    pub fn put(&mut self, table: Table, position: u64, key: &[u8], value: Vec<u8>) {
        self.set(table, position, key, Some(value));
    }

    pub fn put_json(&mut self, table: Table, position: u64, key: &[u8], value: &impl Serialize) {
        self.put(table, position, key, serde_json::to_vec(value).expect("stored types have only text as map keys"));
    }

    pub fn drop_before(&mut self, table: Table, position: u64) {
        self.writes.retain(|at, _| !((table, 0)..(table, position)).contains(at));
        let end = self.drops.entry(table).or_default();
        *end = position.max(*end);
    }

    /// Becomes the batch that does what this one and then `later` would.
    pub fn append(&mut self, later: Batch) {
        later.drops.into_iter().for_each(|(table, position)| self.drop_before(table, position));
        later.writes.into_iter().for_each(|(at, writes)| self.writes.entry(at).or_default().extend(writes));
    }
}
