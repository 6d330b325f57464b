//! The last few minutes in fine steps, so that charts can be live. The store's finest step is a minute.

use std::collections::VecDeque;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use sluice_governor::{Span, Time};

pub const STEP: Span = Span::seconds(5);
pub const KEPT: Span = Span::minutes(5);

type Bucket<K, V> = (Time, Arc<HashMap<K, V>>);

pub struct Recent<K, V> {
    /// Oldest first. The last is still being added to.
    buckets: VecDeque<Bucket<K, V>>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Recent { buckets: VecDeque::new() }
    }
}

impl<K: Clone + Eq + Hash, V: Clone + Default> Recent<K, V> {
    pub fn advance(&mut self, now: Time) {
        let start = Time(now.0 - now.0 % STEP.0);
        if self.buckets.back().is_none_or(|(last, _)| *last < start) {
            self.buckets.push_back((start, Arc::default()));
        }
        self.buckets.retain(|(at, _)| start - *at <= KEPT);
    }

    pub fn add(&mut self, key: &K, add: impl FnOnce(&mut V)) {
        if let Some((_, sums)) = self.buckets.back_mut() {
            add(Arc::make_mut(sums).entry(key.clone()).or_default());
        }
    }

    /// A cheap copy, to be read while more comes in.
    pub fn within(&self, times: &Range<Time>) -> Self {
        Recent { buckets: self.buckets.iter().filter(|(at, _)| times.contains(at)).cloned().collect() }
    }

    pub fn visit(&self, mut visit: impl FnMut(Time, &K, &V)) {
        for (at, sums) in &self.buckets {
            sums.iter().for_each(|(key, sum)| visit(*at, key, sum));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_fall_into_steps_and_age_out() {
        let mut recent = Recent::<&str, u64>::default();
        let mut add_at = |seconds: u64| {
            recent.advance(Time(seconds * 1000));
            recent.add(&"key", |sum| *sum += 1);
            let mut sums = Vec::new();
            recent.within(&(Time(0)..Time::NEVER)).visit(|at, _, sum| sums.push((at.0 / 1000, *sum)));
            sums
        };
        add_at(1);
        add_at(4);
        assert_eq!(add_at(5), [(0, 2), (5, 1)]);
        assert_eq!(add_at(306), [(5, 1), (305, 1)]);
    }
}
