//! The versions of the policy that proxies run, each under the operators' overrides.

use std::sync::Arc;

use crate::policy::Scope;
use crate::{Overrides, Policy, PolicyError, Span, Time};

/// A version that nobody has used for this long is dropped. A proxy can always send it again.
const UNUSED: Span = Span::minutes(5);

struct Version {
    digest: u64,
    policy: Arc<Policy>,
    used_at: Option<Time>,
    adopted_at: Time,
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Versions {
    versions: Vec<Version>,
    pub overrides: Overrides,
    /// The revision and JSON that proxies get.
    pub published: Option<(u64, Arc<str>)>,
}

impl Versions {
    pub fn adopt(&mut self, digest: u64, policy: Policy, now: Time) {
        if !self.knows(digest) {
            let policy = Arc::new(policy.with_overrides(&self.overrides).unwrap_or(policy));
            self.versions.push(Version { digest, policy, used_at: None, adopted_at: now });
        }
    }

    pub fn knows(&self, digest: u64) -> bool {
        self.versions.iter().any(|version| version.digest == digest)
    }

    pub fn use_version(&mut self, digest: u64, now: Time) -> Option<Arc<Policy>> {
        let version = self.versions.iter_mut().find(|version| version.digest == digest)?;
        version.used_at = Some(now);
        Some(version.policy.clone())
    }

    /// The newest of those that are in use, else the one that was used last.
    pub fn current(&self) -> Option<&Arc<Policy>> {
        let latest = self.versions.iter().filter_map(|version| version.used_at).max();
        let in_use = |version: &&Version| version.used_at >= latest.map(|latest| latest - super::SILENCE);
        self.versions.iter().rfind(in_use).map(|version| &version.policy)
    }

    pub fn scope(&self, key: &str) -> Option<Arc<Scope>> {
        let all = self.versions.iter().rev().map(|version| &version.policy);
        self.current().into_iter().chain(all).find_map(|policy| policy.scope(key))
    }

    pub fn set_overrides(&mut self, revision: u64, overrides: Overrides) -> Result<(), PolicyError> {
        let rebuilt = self.versions.iter().map(|version| version.policy.with_overrides(&overrides));
        let rebuilt = rebuilt.collect::<Result<Vec<_>, _>>()?;
        self.versions.iter_mut().zip(rebuilt).for_each(|(version, policy)| version.policy = Arc::new(policy));
        self.published = Some((revision, serde_json::to_string(&overrides).unwrap_or_default().into()));
        self.overrides = overrides;
        Ok(())
    }

    pub fn sweep(&mut self, now: Time) {
        let current = self.current().cloned();
        self.versions.retain(|version| {
            now - version.used_at.unwrap_or(version.adopted_at) < UNUSED
                || current.as_ref().is_some_and(|current| Arc::ptr_eq(current, &version.policy))
        });
    }
}
