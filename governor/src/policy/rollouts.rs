//! A profile's planned move to another target.

use std::sync::Arc;

use super::Build;
use crate::Span;
use crate::spec::{PolicyError, RolloutSpec};

#[derive(Clone, Debug)]
pub struct Rollout {
    /// `PROFILE:TARGET`. Its progress is kept under this name, so a new target starts a new rollout.
    pub id: Arc<str>,
    pub to: String,
    pub over: Span,
    pub goal: f64,
    pub max_rate_limited: f64,
    pub max_fallback: f64,
    pub max_queue_depth: Option<u64>,
    pub max_p95_latency: Option<Span>,
    tenants: Vec<String>,
    routes: Vec<String>,
}

impl Rollout {
    pub fn covers(&self, tenant: &str, path: &str) -> bool {
        (self.tenants.is_empty() || self.tenants.iter().any(|moved| moved == tenant))
            && (self.routes.is_empty() || self.routes.iter().any(|route| path.starts_with(route)))
    }
}

impl Build<'_> {
    pub(super) fn rollout(&self, profile: &str, spec: &RolloutSpec) -> Result<Rollout, PolicyError> {
        if let Some(tenant) = spec.tenants.iter().find(|tenant| !self.spec.tenants.contains_key(*tenant)) {
            let known = self.spec.tenants.keys().map(String::as_str);
            return Err(PolicyError::unknown(&["profiles", profile, "rollout", "tenants"], "tenant", tenant, known));
        }
        let (to, pause) = (spec.to.to_target().target, &spec.pause_when);
        Ok(Rollout {
            id: format!("{profile}:{to}").into(),
            to,
            over: spec.over.0,
            goal: spec.percent.map_or(1.0, |part| part.0),
            max_rate_limited: pause.rate_limited.map_or(0.05, |part| part.0),
            max_fallback: pause.fallback.map_or(0.1, |part| part.0),
            max_queue_depth: pause.queue_depth.map(|depth| depth.0),
            max_p95_latency: pause.p95_latency.map(|latency| latency.0),
            tenants: spec.tenants.clone(),
            routes: spec.routes.clone(),
        })
    }
}
