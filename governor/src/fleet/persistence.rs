//! The authority's state as named JSON entries, and what keeps it bounded.
//!
//! A scope's entry holds its counts together with each proxy's last report. Whichever entries reached the store,
//! the proxies' cumulative reports supply exactly what is missing.

use serde::{Deserialize, Serialize};

use super::Authority;
use super::authority::Proxy;
use super::books::Book;
use crate::ledger::{Holder, Record};
use crate::policy::Key;
use crate::usage::Tally;
use crate::{Span, Time};

const SWEEP_EVERY: Span = Span::seconds(10);
/// A silent proxy's last report is kept this long, in case it was only cut off.
const SILENT_PROXY_LIFE: Span = Span::HOUR;
const IDLE_SCOPE_LIFE: Span = Span::minutes(10);
/// Beyond this many scopes that traffic has named, those that were quiet longest are dropped.
const MOST_NAMED_SCOPES: usize = 500_000;

#[derive(Serialize, Deserialize)]
struct StoredScope<R, B> {
    record: R,
    book: B,
}

fn entry(name: String, value: Option<impl Serialize>) -> (String, Option<String>) {
    (name, value.and_then(|value| serde_json::to_string(&value).ok()))
}

impl Authority {
    pub fn restore(entries: impl IntoIterator<Item = (String, String)>, now: Time) -> Result<Authority, String> {
        let mut authority = Authority::new(now);
        for (name, json) in entries {
            authority
                .restore_entry(&name, &json, now)
                .map_err(|error| format!("the stored entry `{name}`: {error}"))?;
        }
        Ok(authority)
    }

    fn restore_entry(&mut self, name: &str, json: &str, now: Time) -> Result<(), Box<dyn std::error::Error>> {
        match name.split_once(':') {
            Some(("scope", key)) => {
                let StoredScope::<Record, Book> { mut record, book } = serde_json::from_str(json)?;
                book.drop_grants(&mut record);
                self.ledger.records.insert(key.into(), record);
                self.books.insert(key.into(), book);
            }
            Some(("proxy", id)) => {
                let mut proxy: Proxy = serde_json::from_str(json)?;
                // It could not have been heard while no sidecar ran.
                proxy.heard_at = if proxy.silent { proxy.heard_at } else { now };
                self.proxies.insert(Holder::from_str_radix(id, 16)?, proxy);
            }
            Some(("rollout", id)) => {
                // A rollout does not advance while nobody watches it.
                self.rollouts.progress.entry(id.into()).insert_entry(serde_json::from_str(json)?).get_mut().at = now;
            }
            _ => return Err("it is of no known kind".into()),
        }
        Ok(())
    }

    /// The entries that changed since the last call; `None` deletes one.
    pub fn take_changes(&mut self) -> Vec<(String, Option<String>)> {
        let (scopes, proxies) = (std::mem::take(&mut self.unstored), std::mem::take(&mut self.unstored_proxies));
        let rollouts = std::mem::take(&mut self.rollouts.unstored);
        self.entries(scopes.iter(), proxies.iter(), rollouts.iter())
    }

    pub fn all_entries(&self) -> Vec<(String, Option<String>)> {
        self.entries(self.ledger.records.keys(), self.proxies.keys(), self.rollouts.progress.keys())
    }

    fn entries<'a>(
        &self,
        scopes: impl Iterator<Item = &'a Key>,
        proxies: impl Iterator<Item = &'a Holder>,
        rollouts: impl Iterator<Item = &'a Key>,
    ) -> Vec<(String, Option<String>)> {
        let blank = Book::default();
        let stored = |key| {
            Some(StoredScope { record: self.ledger.records.get(key)?, book: self.books.get(key).unwrap_or(&blank) })
        };
        (scopes.map(|key| entry(format!("scope:{key}"), stored(key))))
            .chain(proxies.map(|id| entry(format!("proxy:{id:x}"), self.proxies.get(id))))
            .chain(rollouts.map(|id| entry(format!("rollout:{id}"), self.rollouts.progress.get(id))))
            .collect()
    }

    /// Drops what has been idle for long.
    pub(super) fn sweep(&mut self, now: Time) {
        if now - self.swept_at < SWEEP_EVERY {
            return;
        }
        self.swept_at = now;
        self.versions.sweep(now);
        // Nothing may finish while a queue only grows.
        self.observe_rollouts(&Tally::default(), now);
        let is_lost = |proxy: &Proxy| proxy.silent && now - proxy.heard_at > SILENT_PROXY_LIFE;
        let lost: Vec<Holder> = self.proxies.iter().filter(|(_, proxy)| is_lost(proxy)).map(|(id, _)| *id).collect();
        lost.into_iter().for_each(|proxy| self.forget_proxy(proxy, now));

        let mut transient = Vec::new();
        for (key, record) in &self.ledger.records {
            if key.contains('#') || self.versions.scope(key).is_none() {
                let changed_at = self.books.get(key).map_or(Time::default(), |book| book.changed_at);
                let is_due = now - changed_at > IDLE_SCOPE_LIFE && record.is_idle(now);
                transient.push((!is_due, changed_at, key.clone()));
            }
        }
        let due = transient.iter().filter(|(stays, ..)| !stays).count();
        let dropped = due.max(transient.len().saturating_sub(MOST_NAMED_SCOPES));
        if dropped > 0 {
            transient.select_nth_unstable(dropped - 1);
        }
        for (.., key) in transient.into_iter().take(dropped) {
            self.ledger.records.remove(&key);
            self.books.remove(&key);
            self.unstored.insert(key);
        }
    }
}
