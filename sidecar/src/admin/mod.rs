//! The operator's side of the sidecar: the admin API, the dashboard that reads it, and `/metrics`.
//!
//! Only the dashboard's files, the OpenAPI document and the two probes answer without a token; none holds any data.

mod assets;
mod auth;
mod callers;
mod control;
mod edit;
mod export;
mod inspect;
mod logs;
mod pressure;
mod problem;
mod range;
mod recent;
mod secret;
mod tokens;
mod usage;

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get, post};
use parking_lot::Mutex;
use sluice_governor::Policy;
use sluice_governor::usage::{Labels, Totals};
use tokio::sync::Semaphore;

pub use secret::ClientKey;

use crate::metrics::Metrics;
use crate::{Error, Handle, Sample, SampleKey, Token};
use auth::Access;
use problem::Problem;
use recent::Recent;

const MAX_BODY_BYTES: usize = 64 << 10;

/// Clones are cheap.
#[derive(Clone)]
pub struct Admin {
    handle: Handle,
    token: Token,
    seen: Arc<Seen>,
    /// One query reads the history at a time, so that charts cannot take the threads that answer proxies.
    scans: Arc<Semaphore>,
}

/// What this sidecar has seen itself, and keeps only in memory.
struct Seen {
    metrics: Metrics,
    usage: Mutex<Recent<Labels, Totals>>,
    samples: Mutex<Recent<SampleKey, Sample>>,
}

/// Everything that needs a token. `openapi.yaml` describes each.
fn operations() -> Vec<(&'static str, Access, MethodRouter<Admin>)> {
    use Access::{Inspect, Manage, Operate, Read};
    vec![
        ("/api/v1/status", Read, get(inspect::status)),
        ("/api/v1/scopes", Read, get(inspect::scopes)),
        ("/api/v1/usage", Read, get(usage::query)),
        ("/api/v1/refusals", Read, get(logs::refusals)),
        ("/api/v1/audit", Read, get(logs::audit)),
        ("/api/v1/pressure", Inspect, get(pressure::query)),
        ("/metrics", Inspect, get(metrics)),
        ("/api/v1/pause", Manage, post(control::pause)),
        ("/api/v1/resume", Manage, post(control::resume)),
        ("/api/v1/limits/set", Manage, post(control::set_limits)),
        ("/api/v1/limits/reset", Manage, post(control::reset_limits)),
        ("/api/v1/teams/create", Manage, post(callers::create_team)),
        ("/api/v1/teams/delete", Manage, post(callers::delete_team)),
        ("/api/v1/keys/create", Manage, post(callers::create_key)),
        ("/api/v1/keys/rotate", Manage, post(callers::rotate_key)),
        ("/api/v1/keys/revoke", Manage, post(callers::revoke_key)),
        ("/api/v1/keys/reset", Operate, post(callers::reset_key)),
        ("/api/v1/cooldowns/lift", Operate, post(control::lift_cooldown)),
        ("/api/v1/rollouts/steer", Operate, post(control::steer_rollout)),
        ("/api/v1/tokens", Operate, get(tokens::list)),
        ("/api/v1/tokens/create", Operate, post(tokens::create)),
        ("/api/v1/tokens/revoke", Operate, post(tokens::revoke)),
    ]
}

impl Admin {
    pub fn new(handle: Handle, token: Token) -> Result<Admin> {
        let seen = Arc::new(Seen { metrics: Metrics::new()?, usage: Mutex::default(), samples: Mutex::default() });
        let listener = seen.clone();
        handle.on_tally(move |tally| {
            listener.metrics.count(tally);
            let mut usage = listener.usage.lock();
            tally.rows.iter().for_each(|(labels, totals)| usage.add(labels, |sum| sum.add(totals)));
        });
        Ok(Admin { handle, token, seen, scans: Arc::new(Semaphore::new(1)) })
    }

    pub fn router(&self) -> Router {
        let guarded = operations().into_iter().fold(Router::new(), |router, (path, access, route)| {
            router.route(path, route.route_layer(from_fn_with_state((self.clone(), access), auth::guard)))
        });
        guarded
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(async |State(admin): State<Admin>| admin.policy().map(|_| "ok\n")))
            .merge(assets::routes())
            .fallback(async || Problem::not_found("no such path: see /api/v1/openapi.json"))
            .method_not_allowed_fallback(async || Problem::new(StatusCode::METHOD_NOT_ALLOWED, "wrong method"))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(map_response(assets::confine))
            .with_state(self.clone())
    }

    fn policy(&self) -> Result<Arc<Policy>, Problem> {
        Ok(self.handle.with_authority(|authority, _| authority.policy())?.ok_or(Error::Inactive)?)
    }
}

/// A standby answers too, so that Prometheus can tell it from a dead sidecar.
async fn metrics(State(admin): State<Admin>) -> Result<impl IntoResponse, Problem> {
    let text = admin.seen.metrics.render(&admin.handle).map_err(Problem::internal)?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::*;

    #[test]
    fn the_openapi_document_lists_every_operation_with_who_may_call_it() {
        let document = assets::openapi().unwrap();
        let mut described = BTreeSet::new();
        for (path, methods) in document["paths"].as_object().unwrap() {
            described.extend(methods.as_object().unwrap().values().map(|it| format!("{path} {}", it["x-roles"])));
        }
        let served = operations().into_iter().map(|(path, access, _)| format!("{path} {}", json!(access.roles())));
        assert_eq!(described, served.collect());
    }
}
