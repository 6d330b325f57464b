//! What operators change at run time, and the audit log of who changed it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sluice_governor::fleet::Authority;
use sluice_governor::{Overrides, Time};

use crate::store::{Batch, PRESENT, Table};
use crate::{Error, Handle};

pub const AUDIT_ENTRIES: u64 = 100_000;
/// How long a change waits for the store before it is reported as not yet durable.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Rises with each change of `overrides`.
    pub revision: u64,
    /// Sent to every proxy.
    pub overrides: Overrides,
    /// The admin API's own records, by name. They stay in the sidecar.
    pub documents: BTreeMap<String, serde_json::Value>,
}

impl Settings {
    pub(crate) const KEY: &[u8] = b"settings";

    pub(crate) fn write(&self, batch: &mut Batch) {
        batch.put_json(Table::Sidecar, PRESENT, Settings::KEY, self);
    }
}

/// Who did what to which thing. It must hold no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub actor: String,
    pub action: String,
    pub subject: String,
    pub detail: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditEntry {
    /// Counts up from 1.
    pub id: u64,
    pub at: Time,
    #[serde(flatten)]
    pub action: Action,
}

/// A change that is in force.
#[derive(Debug)]
pub struct Changed<T> {
    pub value: T,
    /// If not, the store is down: the change is written when it returns, and lost if the sidecar dies first.
    pub durable: bool,
}

impl Handle {
    pub fn settings(&self) -> Result<Arc<Settings>, Error> {
        Ok(self.term()?.settings.clone())
    }

    /// Lets `edit` change a copy of the settings, or act on the authority, with no other change between. If it
    /// succeeds and the overrides fit the policy, the copy takes effect and is stored in one transaction with the
    /// audit entry for `action`. Otherwise the settings stay as they were and nothing is logged.
    pub async fn change<T, E: From<Error>>(
        &self,
        action: Action,
        edit: impl FnOnce(&mut Settings, &mut Authority, Time) -> Result<T, E>,
    ) -> Result<Changed<T>, E> {
        let (value, receipt) = {
            let term = &mut *self.term()?;
            let now = self.now();
            let mut settings = Settings::clone(&term.settings);
            let value = edit(&mut settings, &mut term.authority, now)?;
            settings.revision = term.settings.revision;
            if settings.overrides != term.settings.overrides {
                // By the clock, so that a revision which proxies saw and the store did not is never used again.
                settings.revision = now.0.max(settings.revision + 1);
                term.authority.set_overrides(settings.revision, settings.overrides.clone()).map_err(Error::from)?;
            }
            settings.write(&mut term.unwritten);
            term.settings = Arc::new(settings);

            term.marks.audit += 1;
            let entry = AuditEntry { id: term.marks.audit, at: now, action };
            term.unwritten.put_json(Table::Audit, entry.id, b"", &entry);
            term.unwritten.drop_before(Table::Audit, (entry.id + 1).saturating_sub(AUDIT_ENTRIES));
            (value, term.receipt())
        };
        self.0.write_now.notify_one();
        Ok(Changed { value, durable: receipt.durable_within(PATIENCE).await })
    }
}
