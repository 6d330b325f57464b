//! The models of an account, each with a scope of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::accounts::{may_be_in, provider_day};
use super::{Account, Build, Level, Period, Price, Scope, check_model_name};
use crate::kinds::Counting;
use crate::pattern;
use crate::spec::{Capability, ModelSpec, PolicyError, ProfileSpec, ProviderSpec, TargetSpec, TenantSpec};
use crate::{Kind, Meter, Span};

/// One entry of an account's `models`.
#[derive(Debug)]
pub struct Model {
    pub account: Arc<Account>,
    /// A name or a pattern; `*` for an account that lists no models.
    pub listed_as: Arc<str>,
    pub base_model: Option<Arc<str>>,
    pub region: Option<String>,
    pub context: Option<u64>,
    pub max_output: Option<u64>,
    pub capabilities: Option<Vec<Capability>>,
    pub counting: Counting,
    pub(super) scope: Arc<Scope>,
    pub(super) prices: Arc<BTreeMap<String, Price>>,
}

impl Build<'_> {
    pub(super) fn models(
        &mut self,
        provider: &ProviderSpec,
        account: &Arc<Account>,
        prices: &Arc<BTreeMap<String, Price>>,
    ) -> Result<BTreeMap<String, Arc<Model>>, PolicyError> {
        let Some(account_spec) = provider.accounts.get(&*account.name) else { return Ok(BTreeMap::new()) };
        let every_model = BTreeMap::from([("*".to_string(), ModelSpec::default())]);
        let unlisted = account_spec.models.is_empty();
        let mut models = BTreeMap::new();
        for (name, spec) in if unlisted { &every_model } else { &account_spec.models } {
            let path = ["providers", &account.provider, "accounts", &account.name, "models", name];
            check_model_name(name).map_err(|message| PolicyError::at(&path, message))?;
            let mut day = provider_day(provider, account.kind);
            day.day = account_spec.limits.day.clone().or(day.day);
            let names = [&*account.provider, &account.name, name];
            let mut scope = self.scope(Level::Model, &names, &spec.limits_over(&day), None)?;
            scope.is_template = unlisted;
            derive_request_limits(&mut scope, provider, account.kind);
            let region = spec.region.as_ref().or(account_spec.region.as_ref());
            self.promise(&mut scope, |tenant| may_be_in(tenant, region) && self.reaches(tenant, account, name));
            let model = Model {
                account: account.clone(),
                listed_as: name.as_str().into(),
                base_model: spec.base_model.as_deref().map(Arc::from),
                region: region.cloned(),
                context: spec.context.map(|tokens| tokens.0),
                max_output: spec.max_output.map(|tokens| tokens.0),
                capabilities: spec.capabilities.clone(),
                counting: Counting {
                    multiplier: spec.multiplier.map_or(1.0, |factor| factor.0),
                    cache_reads: spec.cache_reads.unwrap_or(account.counting.cache_reads),
                    ..account.counting
                },
                scope: self.register(scope),
                prices: prices.clone(),
            };
            models.insert(name.clone(), Arc::new(model));
        }
        Ok(models)
    }

    /// Whether the tenant's `profiles` let it use this model, by its own name or through a profile.
    fn reaches(&self, tenant: &TenantSpec, account: &Account, model: &str) -> bool {
        let Some(allowed) = &tenant.profiles else { return true };
        let allows = |name: &str| allowed.iter().any(|own| pattern::matches(own, name) || pattern::matches(name, own));
        let is_ours = |target: TargetSpec| {
            let (provider, name) = target.target.split_once('/').unwrap_or_default();
            *provider == *account.provider && pattern::matches(model, name)
        };
        let uses = |profile: &ProfileSpec| {
            let targets = profile.targets.iter().chain(profile.fallback.iter());
            targets.chain(profile.rollout.as_ref().map(|rollout| &rollout.to)).any(|spec| is_ours(spec.to_target()))
        };
        allows(model) || self.spec.profiles.iter().any(|(name, profile)| allows(name) && uses(profile))
    }
}

/// Adds the request limits that a kind enforces without stating them.
fn derive_request_limits(scope: &mut Scope, provider: &ProviderSpec, kind: Kind) {
    let per_1000_tpm = provider.rpm_per_1000_tpm.map_or(kind.row().rpm_per_1000_tpm, |rpm| rpm.0);
    let from_tpm = scope.written.tpm.filter(|_| per_1000_tpm > 0.0).map(|tpm| tpm.0 as f64 / 1000.0 * per_1000_tpm);
    let Some(rpm) = scope.written.rpm.map(|rpm| rpm.0 as f64).or(from_tpm) else { return };
    scope.cap(Meter::Requests, Period::Sliding(Span::MINUTE), (rpm as u64).max(1));
    let pacing = provider.pacing.map_or(kind.row().pacing, |pacing| pacing.0);
    if pacing >= Span(100) && pacing < Span::MINUTE {
        scope.cap(Meter::Requests, Period::Sliding(pacing), ((rpm * pacing.per(Span::MINUTE) + 1e-9) as u64).max(1));
    }
}
