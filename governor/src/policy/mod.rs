//! A checked policy, compiled into the shapes that a decision reads.

mod accounts;
mod callers;
mod classes;
mod identity;
mod models;
mod period;
mod profiles;
mod rollouts;
mod scope;

use std::sync::Arc;

use foldhash::HashMap;
use sha2::{Digest, Sha256};

pub use accounts::{Account, Endpoint, Price};
pub use callers::{Caller, EndUsers, Party, Tenant};
pub use classes::Class;
pub use identity::{Credentials, Identities};
pub use models::Model;
pub use period::{Calendar, GaugeId, Period};
pub use profiles::{Profile, Profiles, Stage, Target};
pub use rollouts::Rollout;
pub use scope::{Key, Level, Limit, Ramp, Scope};

use crate::spec::{Mode, PolicyError, SidecarSpec, Spec, host_and_port};
use crate::{Overrides, Span};

/// The highest `max_body`. Envoy's buffer and the VM's copy of a body must both fit, with room for others.
pub const LARGEST_BODY: u64 = 256 << 20;

#[derive(Debug)]
pub struct Policy {
    pub spec: Arc<Spec>,
    pub source: Source,
    pub shadow: bool,
    pub failover: bool,
    pub max_attempts: u32,
    pub failover_timeout: Span,
    pub max_body: u64,
    pub idle_timeout: Span,
    pub reveal_targets: bool,
    pub accounts: Vec<Arc<Account>>,
    pub profiles: Profiles,
    pub classes: Vec<Arc<Class>>,
    pub identities: Identities,
    /// Every scope that the policy names, from providers down to keys.
    pub scopes: Vec<Arc<Scope>>,
    rolling: Vec<Arc<Profile>>,
    scope_by_key: HashMap<Key, Arc<Scope>>,
    caller_by_key: HashMap<Key, Arc<Caller>>,
}

/// The policy as a proxy hands it to the sidecar. It names secrets but holds none.
#[derive(Clone, Debug)]
pub struct Source {
    pub json: Arc<str>,
    pub digest: u64,
}

/// The state of one compilation.
struct Build<'a> {
    spec: &'a Spec,
    overrides: &'a Overrides,
    scopes: Vec<Arc<Scope>>,
}

impl Policy {
    /// Reads and checks YAML or JSON.
    pub fn parse(text: &str) -> Result<Policy, PolicyError> {
        Policy::new(Spec::read(text)?).map_err(|error| error.located_in(text))
    }

    pub fn new(spec: Spec) -> Result<Policy, PolicyError> {
        let json: Arc<str> = spec.to_json().into();
        let digest = Sha256::digest(&*json).first_chunk().copied().map_or(0, u64::from_be_bytes);
        let policy = Policy::compile(Arc::new(spec), Source { json, digest }, &Overrides::default())?;
        policy.check_prices()?;
        Ok(policy)
    }

    /// The same policy under other overrides.
    pub fn with_overrides(&self, overrides: &Overrides) -> Result<Policy, PolicyError> {
        Policy::compile(self.spec.clone(), self.source.clone(), overrides)
    }

    fn compile(spec: Arc<Spec>, source: Source, overrides: &Overrides) -> Result<Policy, PolicyError> {
        let mut build = Build { spec: &spec, overrides, scopes: Vec::new() };
        let accounts = build.accounts()?;
        let profiles = build.profiles(&accounts)?;
        let classes = build.classes()?;
        let (callers, identities) = build.callers(&classes, &profiles, &accounts)?;
        let scopes = build.scopes;
        check_sidecar(&spec)?;

        let max_body = spec.max_body.map_or(32 << 20, |bytes| bytes.0);
        if max_body > LARGEST_BODY {
            return Err(PolicyError::at(&["max_body"], format!("the most is {}MiB", LARGEST_BODY >> 20)));
        }
        let max_attempts = spec.max_attempts.map_or(4, |attempts| attempts.0);
        if max_attempts > 20 {
            return Err(PolicyError::at(&["max_attempts"], "the most is 20"));
        }
        Ok(Policy {
            source,
            shadow: spec.mode == Mode::Shadow,
            failover: spec.failover.unwrap_or(true),
            max_attempts: max_attempts as u32,
            failover_timeout: spec.failover_timeout.map_or(Span::minutes(2), |timeout| timeout.0),
            max_body,
            idle_timeout: spec.idle_timeout.map_or(Span::minutes(15), |timeout| timeout.0.max(Span::SECOND)),
            reveal_targets: spec.reveal_targets.unwrap_or(true),
            accounts,
            rolling: profiles.listed().filter(|profile| profile.rollout.is_some()).cloned().collect(),
            profiles,
            classes,
            identities,
            scope_by_key: scopes.iter().map(|scope| (scope.key.clone(), scope.clone())).collect(),
            scopes,
            caller_by_key: callers.into_iter().map(|caller| (caller.key.clone(), caller)).collect(),
            spec,
        })
    }

    pub fn sidecar(&self) -> Option<&SidecarSpec> {
        self.spec.sidecar.as_ref()
    }

    /// The scope with this key; for one that traffic names, an instance of its template.
    pub fn scope(&self, key: &str) -> Option<Arc<Scope>> {
        match key.split_once('#') {
            None => self.scope_by_key.get(key).cloned(),
            Some((template, name)) => self.scope_by_key.get(template).map(|template| template.instance(name)),
        }
    }

    /// The caller that is this tenant, team or key.
    pub fn caller(&self, key: &str) -> Option<&Arc<Caller>> {
        self.caller_by_key.get(key)
    }

    pub fn callers(&self) -> impl Iterator<Item = &Arc<Caller>> {
        self.caller_by_key.values()
    }

    pub fn class(&self, name: &str) -> Option<&Arc<Class>> {
        self.classes.iter().find(|class| &*class.name == name)
    }

    /// Each rollout, with the name of its profile.
    pub fn rollouts(&self) -> impl Iterator<Item = (&Arc<str>, &Rollout)> {
        self.rolling.iter().filter_map(|profile| Some((&profile.name, profile.rollout.as_ref()?)))
    }

    /// The longest that any request may wait for quota.
    pub fn longest_wait(&self) -> Span {
        self.classes.iter().map(|class| class.max_wait).max().unwrap_or_default()
    }

    /// One of the `meant` scopes with a USD limit that some request could pass on its way to a target with no price.
    pub fn unpriced_under(&self, meant: impl Fn(&Scope) -> bool) -> Option<(Arc<Scope>, Target)> {
        self.profiles.unpriced(&self.identities.listed_profiles).into_iter().find_map(|(name, target, profile)| {
            let own = [Some(&target.scope), Some(&target.model.account.scope), profile.as_ref()];
            let reaching = self.callers().filter(|caller| caller.could_use(&name) && caller.tenant.allows(&target));
            let callers = reaching.flat_map(|caller| caller.priced_scopes());
            let classes = self.classes.iter().map(|class| &class.scope);
            let passed = own.into_iter().flatten().chain(callers).chain(classes);
            let scope = passed.filter(|scope| scope.counts_usd() && meant(scope)).min_by_key(|scope| &scope.key)?;
            Some((scope.clone(), target.clone()))
        })
    }

    fn check_prices(&self) -> Result<(), PolicyError> {
        let Some((scope, target)) = self.unpriced_under(|_| true) else { return Ok(()) };
        let message = format!(
            "its USD limit covers `{}`, which has no price: add it under providers.{}.prices, or leave it out of \
             this level's `profiles`",
            target.label, target.model.account.provider
        );
        Err(PolicyError::at(&scope.path(), message))
    }
}

fn check_sidecar(spec: &Spec) -> Result<(), PolicyError> {
    let Some(sidecar) = &spec.sidecar else { return Ok(()) };
    let addresses = sidecar.addresses().into_iter().map(|address| ("address", address));
    for (field, address) in addresses.chain([("admin_address", sidecar.admin_address())]) {
        if host_and_port(address).is_none() {
            return Err(PolicyError::at(&["sidecar", field], format!("`{address}` is not host:port")));
        }
    }
    Ok(())
}

/// Names become parts of scope keys, headers and labels.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    match name.contains('/') {
        true => Err("a name cannot hold `/`"),
        false => check_model_name(name),
    }
}

pub fn check_model_name(name: &str) -> Result<(), &'static str> {
    let plain = name.trim() == name && !name.contains(|c: char| c.is_control() || c == '#');
    match plain && (1..=256).contains(&name.len()) {
        true => Ok(()),
        false => Err("a name has 1 to 256 bytes, with no `#`, control character or space at either end"),
    }
}

/// Checks the name that `path` ends in.
fn named(path: &[&str]) -> Result<(), PolicyError> {
    check_name(path.last().copied().unwrap_or_default()).map_err(|message| PolicyError::at(path, message))
}

fn header_name(path: &[&str], name: &str) -> Result<String, PolicyError> {
    match !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        true => Ok(name.to_ascii_lowercase()),
        false => Err(PolicyError::at(path, format!("`{name}` is not a header name"))),
    }
}

/// Adds up shares, and refuses more than the whole.
fn total_share(path: &[&str], shares: impl Iterator<Item = Option<crate::spec::Fraction>>) -> Result<f64, PolicyError> {
    let total: f64 = shares.flatten().map(|share| share.0).sum();
    match total > 1.0 + 1e-6 {
        true => Err(PolicyError::at(path, format!("the shares add up to {:.1}%; lower them to 100%", total * 100.0))),
        false => Ok(total),
    }
}
