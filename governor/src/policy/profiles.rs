//! From the name in a request's `model` to the targets that can serve it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;

use super::{Account, Build, Level, Model, Price, Rollout, Scope, check_model_name};
use crate::pattern::{self, is_pattern};
use crate::spec::{Change, PolicyError, ProfileSpec, TargetSpec};
use crate::{Kind, Meter, Span};

/// How many names that only a pattern answers to are kept compiled.
const RESOLVED_NAMES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Rollout,
    Usual,
    Fallback,
}

/// One model of one account, as a profile uses it.
#[derive(Clone, Debug)]
pub struct Target {
    pub model: Arc<Model>,
    /// The name that the provider is asked for.
    pub name: Arc<str>,
    /// `provider/model`.
    pub label: Arc<str>,
    pub scope: Arc<Scope>,
    pub price: Option<Price>,
    pub stage: Stage,
    pub changes: Vec<Change>,
    /// Its place in [`Profile::tokenizers`].
    pub tokenizer: usize,
    pub weight: Option<f64>,
    /// The capacity of its tier up to and including it, for spreading conversations by size.
    pub capacity_so_far: f64,
    tier: u64,
}

#[derive(Debug)]
pub struct Profile {
    pub name: Arc<str>,
    /// The name, or the pattern that answered to it: one of a set that the policy bounds.
    pub label: Arc<str>,
    pub scope: Option<Arc<Scope>>,
    /// In the order in which tiers are tried.
    pub targets: Vec<Target>,
    pub tiers: Vec<Range<usize>>,
    /// The distinct ways in which its targets count input: a kind and a base model.
    pub tokenizers: Vec<(Kind, Arc<str>)>,
    pub rollout: Option<Rollout>,
}

#[derive(Debug)]
pub struct Profiles {
    listed: BTreeMap<String, Arc<Profile>>,
    /// The models of each account, in the order of the accounts.
    models: Vec<BTreeMap<String, Arc<Model>>>,
    resolved: Mutex<HashMap<Arc<str>, Arc<Profile>>>,
}

impl Target {
    fn new(model: &Arc<Model>, name: &str, stage: Stage, spec: &TargetSpec) -> Target {
        let base_price = || pattern::lookup(&model.prices, model.base_model.as_deref()?);
        Target {
            model: model.clone(),
            name: name.into(),
            label: format!("{}/{name}", model.account.provider).into(),
            scope: if model.scope.is_template { model.scope.instance(name) } else { model.scope.clone() },
            price: pattern::lookup(&model.prices, name).or_else(base_price).map(|(_, price)| *price),
            stage,
            changes: spec.changes.clone(),
            tokenizer: 0,
            weight: spec.weight.map(|weight| weight.0),
            capacity_so_far: 0.0,
            tier: spec.tier.map_or(1, |tier| tier.0),
        }
    }

    /// Whether other model names share its count.
    pub fn shares_bucket(&self) -> bool {
        is_pattern(&self.model.listed_as) && !self.model.scope.is_template
    }

    /// Tokens a second, where a limit tells.
    fn capacity(&self) -> Option<f64> {
        let on_tokens = |limit: &&super::Limit| matches!(limit.id.meter, Meter::Tokens | Meter::InputTokens);
        let rate = |limit: &super::Limit| Some(limit.amount? as f64 / limit.id.period.length().per(Span::SECOND));
        self.scope.limits.iter().filter(on_tokens).filter_map(rate).reduce(f64::max)
    }
}

impl Profile {
    fn new(name: &str, label: &str, mut targets: Vec<Target>) -> Profile {
        targets.sort_by_key(|target| (target.stage, target.tier));
        let (mut tiers, mut tokenizers) = (Vec::<Range<usize>>::new(), Vec::new());
        for tier in targets.chunk_by_mut(|a, b| (a.stage, a.tier) == (b.stage, b.tier)) {
            let start = tiers.last().map_or(0, |previous| previous.end);
            tiers.push(start..start + tier.len());
            let weighted = tier.iter().any(|target| target.weight.is_some());
            let sized = tier.iter().all(|target| target.capacity().is_some());
            let mut capacity = 0.0;
            for target in tier {
                target.weight = weighted.then(|| target.weight.unwrap_or(1.0));
                capacity += target.weight.or(target.capacity().filter(|_| sized)).unwrap_or(1.0);
                target.capacity_so_far = capacity;
                let base_model = target.model.base_model.as_ref().unwrap_or(&target.name);
                let tokenizer = (target.model.account.kind, base_model.clone());
                target.tokenizer = tokenizers.iter().position(|known| *known == tokenizer).unwrap_or(tokenizers.len());
                if target.tokenizer == tokenizers.len() {
                    tokenizers.push(tokenizer);
                }
            }
        }
        Profile { name: name.into(), label: label.into(), scope: None, targets, tiers, tokenizers, rollout: None }
    }
}

impl Profiles {
    /// The profile of this name, or the one that stands for a model of this name.
    pub fn get(&self, name: &str) -> Option<Arc<Profile>> {
        if let Some(profile) = self.listed.get(name) {
            return Some(profile.clone());
        }
        let mut resolved = self.resolved.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(profile) = resolved.get(name) {
            return Some(profile.clone());
        }
        check_model_name(name).ok()?;
        let profile = Arc::new(self.bare_model(name)?);
        if resolved.len() >= RESOLVED_NAMES {
            resolved.clear();
        }
        resolved.insert(profile.name.clone(), profile.clone());
        Some(profile)
    }

    /// The profiles and models that the policy spells out.
    pub fn listed(&self) -> impl Iterator<Item = &Arc<Profile>> {
        self.listed.values()
    }

    pub fn models(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.models.iter().flat_map(BTreeMap::values)
    }

    /// Every account that has `name`. One that lists no models has the names typical of its kind, and any name that
    /// no other account has.
    fn bare_model(&self, name: &str) -> Option<Profile> {
        let mut models: Vec<_> =
            self.models.iter().filter_map(|models| Some(pattern::lookup(models, name)?.1)).collect();
        let claims = |model: &&Arc<Model>| {
            !model.scope.is_template || model.account.kind.row().models.iter().any(|own| pattern::matches(own, name))
        };
        if models.iter().any(claims) {
            models.retain(claims);
        }
        let label = &models.iter().min_by_key(|model| is_pattern(&model.listed_as))?.listed_as;
        let targets = models.iter().map(|model| Target::new(model, name, Stage::Usual, &TargetSpec::default()));
        Some(Profile::new(name, label, targets.collect()))
    }

    /// The targets without a price, each with the name that reaches it and that profile's scope.
    pub(super) fn unpriced(&self, more_names: &[String]) -> Vec<(Arc<str>, Target, Option<Arc<Scope>>)> {
        let patterns = self.models().filter(|model| is_pattern(&model.listed_as)).map(|model| {
            let target = Target::new(model, &model.listed_as, Stage::Usual, &TargetSpec::default());
            Arc::new(Profile::new(&model.listed_as, &model.listed_as, vec![target]))
        });
        let named = more_names.iter().filter(|name| !is_pattern(name)).filter_map(|name| self.get(name));
        let mut unpriced = Vec::new();
        for profile in self.listed().cloned().chain(named).chain(patterns) {
            let targets = profile.targets.iter().filter(|target| target.price.is_none());
            unpriced.extend(targets.map(|target| (profile.name.clone(), target.clone(), profile.scope.clone())));
        }
        unpriced
    }
}

impl Build<'_> {
    pub(super) fn profiles(&mut self, accounts: &[Arc<Account>]) -> Result<Profiles, PolicyError> {
        let mut profiles = Profiles { listed: BTreeMap::new(), models: Vec::new(), resolved: Mutex::default() };
        for (name, provider) in &self.spec.providers {
            let prices = Arc::new(provider.prices.iter().map(|(name, price)| (name.clone(), price.into())).collect());
            for account in accounts.iter().filter(|account| *account.provider == **name) {
                profiles.models.push(self.models(provider, account, &prices)?);
            }
        }
        for (name, spec) in &self.spec.profiles {
            let profile = self.profile(&profiles, name, spec)?;
            profiles.listed.insert(name.clone(), Arc::new(profile));
        }
        for name in profiles.models.iter().flat_map(BTreeMap::keys).filter(|name| !is_pattern(name)) {
            if !profiles.listed.contains_key(name)
                && let Some(profile) = profiles.bare_model(name)
            {
                profiles.listed.insert(name.clone(), Arc::new(profile));
            }
        }
        Ok(profiles)
    }

    fn profile(&mut self, profiles: &Profiles, name: &str, spec: &ProfileSpec) -> Result<Profile, PolicyError> {
        check_model_name(name).map_err(|message| PolicyError::at(&["profiles", name], message))?;
        if spec.targets.is_empty() {
            return Err(PolicyError::at(&["profiles", name], "add `targets`, like [openai/gpt-4o-mini]"));
        }
        let mut targets = Vec::new();
        for (field, stage, specs) in
            [("targets", Stage::Usual, &spec.targets), ("fallback", Stage::Fallback, &spec.fallback)]
        {
            for (index, target) in specs.iter().enumerate() {
                let mut target = target.to_target();
                if stage == Stage::Fallback {
                    target.tier = target.tier.or(Some(crate::spec::Amount(index as u64 + 1)));
                }
                targets.extend(self.targets(
                    profiles,
                    &["profiles", name, field, &index.to_string()],
                    stage,
                    &target,
                )?);
            }
        }
        if let Some(rollout) = &spec.rollout {
            let path = ["profiles", name, "rollout", "to"];
            targets.extend(self.targets(profiles, &path, Stage::Rollout, &rollout.to.to_target())?);
        }
        let scope = self.scope(Level::Profile, &[name], &spec.limits, None)?;
        Ok(Profile {
            scope: Some(self.register(scope)),
            rollout: spec.rollout.as_ref().map(|rollout| self.rollout(name, rollout)).transpose()?,
            ..Profile::new(name, name, targets)
        })
    }

    fn targets(
        &self,
        profiles: &Profiles,
        path: &[&str],
        stage: Stage,
        spec: &TargetSpec,
    ) -> Result<Vec<Target>, PolicyError> {
        let parts = spec.target.split_once('/').filter(|(_, name)| !is_pattern(name) && check_model_name(name).is_ok());
        let (provider_name, name) = parts.ok_or_else(|| {
            PolicyError::at(path, format!("`{}` is not provider/model, like openai/gpt-4o-mini", spec.target))
        })?;
        let provider = self.spec.providers.get(provider_name).ok_or_else(|| {
            PolicyError::unknown(path, "provider", provider_name, self.spec.providers.keys().map(String::as_str))
        })?;
        if let Some(account) = spec.account.as_ref().filter(|account| !provider.accounts.contains_key(*account)) {
            return Err(PolicyError::unknown(path, "account", account, provider.accounts.keys().map(String::as_str)));
        }
        if spec.weight.is_some_and(|weight| weight.0 == 0.0) {
            return Err(PolicyError::at(path, "a weight is above 0; to use the target last, give it a higher `tier`"));
        }
        let is_meant = |model: &&Arc<Model>| {
            *model.account.provider == *provider_name
                && spec.account.as_ref().is_none_or(|a| **a == *model.account.name)
        };
        let models =
            profiles.models.iter().filter_map(|models| Some(pattern::lookup(models, name)?.1)).filter(is_meant);
        let targets: Vec<Target> = models.map(|model| Target::new(model, name, stage, spec)).collect();
        if targets.is_empty() {
            let known = profiles.models().filter(is_meant).map(|model| &*model.listed_as);
            return Err(PolicyError::unknown(path, "model", name, known));
        }
        Ok(targets)
    }
}
