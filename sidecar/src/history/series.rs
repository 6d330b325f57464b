//! Sums by key in buckets of time, at every [`Step`] at once.

use std::hash::Hash;

use foldhash::HashMap;
use prost::Message;
use sluice_governor::Time;
use sluice_governor::usage::{Labels, Totals};

use super::{Sample, SampleKey, Step};
use crate::store::{Batch, Store, StoreError, Table};

/// Stored as protobuf, which is small and lets a later release add fields.
pub trait Stored: Sized {
    fn to_bytes(&self) -> Vec<u8>;
    fn from_bytes(bytes: &[u8]) -> Result<Self, StoreError>;
}

macro_rules! stored {
    ($($name:ty),* => $encode:path, $decode:path) => {$(
        impl Stored for $name {
            fn to_bytes(&self) -> Vec<u8> {
                $encode(self)
            }

            fn from_bytes(bytes: &[u8]) -> Result<Self, StoreError> {
                $decode(bytes).map_err(StoreError::damaged)
            }
        }
    )*};
}

stored!(Labels, Totals => sluice_proto::encode, sluice_proto::decode);
stored!(SampleKey, Sample => Message::encode_to_vec, Message::decode);

pub trait Measure: Stored + Copy + Default {
    type Key: Stored + Clone + Eq + Hash;

    fn table(step: Step) -> Table;
    fn merge(&mut self, other: &Self);
}

pub struct Series<M: Measure> {
    /// Not yet in any bucket.
    fresh: HashMap<M::Key, M>,
    open: Vec<Bucket<M>>,
}

struct Bucket<M> {
    step: Step,
    number: u64,
    sums: HashMap<Vec<u8>, M>,
    /// Whether the buckets that it pushed out of the history have been dropped.
    pruned: bool,
}

impl<M: Measure> Series<M> {
    pub async fn load(store: &dyn Store, now: Time) -> Result<Self, StoreError> {
        let mut open = Vec::new();
        for step in Step::ALL {
            let number = step.bucket(now);
            let rows = store.read(M::table(step), number..number + 1, None).await?;
            let sums = rows.into_iter().map(|row| Ok((row.key, M::from_bytes(&row.value)?)));
            open.push(Bucket { step, number, sums: sums.collect::<Result<_, StoreError>>()?, pruned: false });
        }
        Ok(Series { fresh: HashMap::default(), open })
    }

    pub fn add(&mut self, key: &M::Key, amount: &M) {
        match self.fresh.get_mut(key) {
            Some(sum) => sum.merge(amount),
            None => drop(self.fresh.insert(key.clone(), *amount)),
        }
    }

    pub fn write_changes(&mut self, batch: &mut Batch, now: Time) {
        let fresh: Vec<_> = self.fresh.drain().map(|(key, amount)| (key.to_bytes(), amount)).collect();
        for bucket in &mut self.open {
            let (step, table) = (bucket.step, M::table(bucket.step));
            if step.bucket(now) > bucket.number {
                *bucket = Bucket { step, number: step.bucket(now), sums: HashMap::default(), pruned: false };
            }
            if !std::mem::replace(&mut bucket.pruned, true) {
                batch.drop_before(table, step.bucket(now - step.kept()));
            }
            for (key, amount) in &fresh {
                let sum = bucket.sums.entry(key.clone()).or_default();
                sum.merge(amount);
                batch.put(table, bucket.number, key, sum.to_bytes());
            }
        }
    }

    pub fn write_open_buckets(&self, batch: &mut Batch) {
        for Bucket { step, number, sums, .. } in &self.open {
            sums.iter().for_each(|(key, sum)| batch.put(M::table(*step), *number, key, sum.to_bytes()));
        }
    }
}

#[cfg(test)]
mod tests {
    use sluice_governor::Span;

    use super::*;
    use crate::store::{Bid, Fence, Intent, Location};

    #[tokio::test]
    async fn buckets_add_up_across_restarts_and_age_out() {
        let folder = tempfile::tempdir().unwrap();
        let store = Location::Sqlite(folder.path().join("test.db")).open().unwrap();
        store.claim(Bid { id: 1, address: "", intent: Intent::Take }).await.unwrap();
        let key = SampleKey { scope: "account/a/b".into(), limit: "rpm".into() };
        let start = Time(20_000 * Span::DAY.0);
        let mut serial = 0;
        let mut restart_and_look = async |after: Span| {
            let (mut series, mut batch) = (Series::load(&*store, start + after).await.unwrap(), Batch::default());
            series.add(&key, &Sample { looks: 1, ..Sample::default() });
            series.write_changes(&mut batch, start + after);
            serial += 1;
            store.commit(Fence { id: 1, epoch: 1, serial }, batch.into()).await.unwrap();
            let mut looks = Vec::new();
            for step in Step::ALL {
                let rows = store.read(Table::Samples(step), 0..1 << 40, None).await.unwrap();
                looks.push(rows.iter().map(|row| Sample::from_bytes(&row.value).unwrap().looks).collect::<Vec<_>>());
            }
            looks
        };
        restart_and_look(Span::ZERO).await;
        assert_eq!(restart_and_look(Span::seconds(59)).await, [[2], [2], [2]]);
        assert_eq!(restart_and_look(Span::MINUTE).await, [vec![2, 1], vec![3], vec![3]]);
        assert_eq!(restart_and_look(Span::DAY.times(35.0)).await, [vec![1], vec![3, 1], vec![3, 1]]);
        assert_eq!(restart_and_look(Span::DAY.times(36.0)).await, [[1, 1], [1, 1], [1, 1]]);
    }
}
