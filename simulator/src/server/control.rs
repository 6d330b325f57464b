//! The routes under `/_sim/`, and the journal of received requests.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{StatusCode, request::Parts};
use axum::routing::{get, patch, post, put};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::state::{Shared, lock, now_ms};

const MAX_SHOWN_BODY_BYTES: usize = 256 << 10;
const MAX_JOURNAL_BYTES: usize = 128 << 20;

pub(super) fn routes() -> Router<Arc<Shared>> {
    type Sim = State<Arc<Shared>>;
    Router::new()
        .route("/_sim/totals", get(async |State(sim): Sim| Json(sim.totals())))
        .route("/_sim/requests", get(requests))
        .route("/_sim/reset", post(async |State(sim): Sim| sim.reset()))
        .route(
            "/_sim/accounts/{name}",
            patch(async |State(sim): Sim, Path(name): Path<String>, body: Bytes| {
                with_json(&body, |patch| sim.change(&name, patch))
            }),
        )
        .route(
            "/_sim/accounts/{name}/fault",
            put(async |State(sim): Sim, Path(name): Path<String>, body: Bytes| {
                with_json(&body, |fault| sim.set_fault(&name, fault))
            }),
        )
}

/// Hashing large bodies must not hold up other requests.
async fn requests(State(sim): State<Arc<Shared>>) -> Result<Json<Vec<Received>>, StatusCode> {
    tokio::task::spawn_blocking(move || Json(sim.journal.read())).await.or(Err(StatusCode::INTERNAL_SERVER_ERROR))
}

fn with_json(body: &[u8], apply: impl FnOnce(&Value) -> anyhow::Result<()>) -> Result<(), (StatusCode, String)> {
    let applied = serde_json::from_slice(body).map_err(Into::into).and_then(|json| apply(&json));
    applied.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
}

/// A request as it reached the provider, whatever the answer was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Received {
    /// Unix time.
    pub at_ms: u64,
    /// `None` for an unknown key.
    pub account: Option<String>,
    pub method: String,
    /// With the query.
    pub path: String,
    /// Repeated headers are joined by `, `. HTTP/2's authority shows as `host`.
    pub headers: BTreeMap<String, String>,
    /// `None` above 256 KiB.
    pub body: Option<String>,
    pub body_length: usize,
    pub body_sha256: String,
}

pub(super) struct Journal {
    keep: usize,
    entries: Mutex<VecDeque<Entry>>,
}

/// Kept raw: hashing a large body is slow, and most are never looked at.
#[derive(Clone)]
struct Entry {
    at_ms: u64,
    account: Option<String>,
    head: Parts,
    body: Bytes,
}

impl Journal {
    pub fn new(keep: usize) -> Self {
        Self { keep, entries: Mutex::default() }
    }

    pub fn clear(&self) {
        lock(&self.entries).clear();
    }

    pub fn record(&self, account: Option<String>, head: Parts, body: Bytes) {
        let mut entries = lock(&self.entries);
        entries.push_back(Entry { at_ms: now_ms(), account, head, body });
        let mut bytes: usize = entries.iter().map(|entry| entry.body.len()).sum();
        while entries.len() > self.keep || bytes > MAX_JOURNAL_BYTES {
            bytes -= entries.pop_front().map_or(0, |entry| entry.body.len());
        }
    }

    pub fn read(&self) -> Vec<Received> {
        let entries = lock(&self.entries).clone();
        entries.into_iter().map(Received::from).collect()
    }
}

impl From<Entry> for Received {
    fn from(Entry { at_ms, account, head, body }: Entry) -> Self {
        let authority = head.uri.authority().map(|authority| ("host".to_owned(), authority.to_string()));
        let named = head.headers.keys().map(|name| {
            let values = head.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
            (name.to_string(), values.collect::<Vec<_>>().join(", "))
        });
        Self {
            at_ms,
            account,
            method: head.method.to_string(),
            path: head.uri.path_and_query().map_or_default(ToString::to_string),
            headers: authority.into_iter().chain(named).collect(),
            body: (body.len() <= MAX_SHOWN_BODY_BYTES).then(|| String::from_utf8_lossy(&body).into_owned()),
            body_length: body.len(),
            body_sha256: hex::encode(Sha256::digest(&body)),
        }
    }
}
