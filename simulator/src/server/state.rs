//! The accounts behind the server, on the real clock.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::config::{AccountConfig, Config, Fault, Simulate, patched};
use super::control::Journal;
use crate::account::{Account, Outcome, Ticket, Totals};

/// Unix time that never steps, so that fixed windows end on the minute and at UTC midnight.
pub fn now_ms() -> u64 {
    static START: LazyLock<(SystemTime, Instant)> = LazyLock::new(|| (SystemTime::now(), Instant::now()));
    (START.0 + START.1.elapsed()).duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Shared {
    config: Config,
    accounts: Mutex<BTreeMap<String, Arc<Mutex<Live>>>>,
    pub journal: Journal,
}

/// An account and its current settings.
pub struct Live {
    pub account: Account,
    pub config: AccountConfig,
    fault: Option<Fault>,
}

impl Shared {
    pub fn new(config: Config) -> Self {
        let shared = Self { journal: Journal::new(config.keep_requests), accounts: Mutex::default(), config };
        shared.reset();
        shared
    }

    /// Calls in flight keep their old accounts, so they do not show in the new totals.
    pub fn reset(&self) {
        let accounts = self.config.accounts.iter().map(|(name, config)| {
            let live = Live { account: Account::new(config.rules), config: config.clone(), fault: None };
            (name.clone(), Arc::new(Mutex::new(live)))
        });
        *lock(&self.accounts) = accounts.collect();
        self.journal.clear();
    }

    pub fn by_key(&self, key: &str) -> Option<(String, Arc<Mutex<Live>>)> {
        let accounts = lock(&self.accounts);
        let (name, live) =
            accounts.iter().find(|(name, live)| lock(live).config.key.as_ref().unwrap_or(name) == key)?;
        Some((name.clone(), live.clone()))
    }

    pub fn totals(&self) -> BTreeMap<String, Totals> {
        lock(&self.accounts).iter().map(|(name, live)| (name.clone(), lock(live).account.totals())).collect()
    }

    pub fn change(&self, name: &str, patch: &Value) -> Result<()> {
        let live = self.by_name(name)?;
        let live = &mut *lock(&live);
        live.config = patched(&live.config, patch)?;
        live.account.set_rules(now_ms(), live.config.rules);
        Ok(())
    }

    pub fn set_fault(&self, name: &str, fault: &Value) -> Result<()> {
        let fault = Fault::deserialize(fault)?;
        patched(&Simulate::default(), &fault.simulate)?;
        let live = self.by_name(name)?;
        lock(&live).fault = Some(fault);
        Ok(())
    }

    fn by_name(&self, name: &str) -> Result<Arc<Mutex<Live>>> {
        lock(&self.accounts).get(name).cloned().with_context(|| format!("no account is named {name}"))
    }
}

impl Live {
    /// How to reply to a request that `asked` for this. It uses up one turn of the fault.
    pub fn steer(&mut self, asked: Option<&Value>) -> serde_json::Result<Simulate> {
        let fault = self.fault.as_mut().filter(|fault| fault.times != Some(0)).map(|fault| {
            fault.times = fault.times.map(|times| times - 1);
            &fault.simulate
        });
        asked.into_iter().chain(fault).try_fold(self.config.simulate.clone(), |base, patch| patched(&base, patch))
    }
}

/// An admitted call. Dropped before it completes, as when the client leaves, it counts as aborted.
pub struct Flight {
    live: Arc<Mutex<Live>>,
    ticket: Option<Ticket>,
    generated: u64,
}

impl Flight {
    pub fn new(live: Arc<Mutex<Live>>, ticket: Ticket) -> Self {
        Self { live, ticket: Some(ticket), generated: 0 }
    }

    pub fn generate(&mut self, tokens: u64) {
        if let Some(ticket) = &mut self.ticket {
            lock(&self.live).account.generate(now_ms(), ticket, tokens);
            self.generated += tokens;
        }
    }

    pub fn finish(&mut self, outcome: Outcome) {
        if let Some(ticket) = self.ticket.take() {
            lock(&self.live).account.finish(now_ms(), ticket, self.generated, outcome);
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.finish(Outcome::Aborted);
    }
}
