//! The provider over HTTP/1.1 and h2c. [`Config`] sets it up, and [`Simulate`] steers single replies.
//!
//! The account is chosen by the key in `authorization: Bearer`, `x-api-key`, `api-key` or `x-goog-api-key`, and the
//! API by the end of the path, so any prefix works. Any model name is served.
//!
//! | API | `POST` to |
//! |---|---|
//! | OpenAI | `/chat/completions`, `/completions`, `/embeddings`, `/responses`, `/responses/compact`, `/responses/input_tokens` |
//! | Azure | the same, under `/openai/deployments/NAME` or with the `api-key` header |
//! | Anthropic | `/messages`, `/messages/count_tokens` |
//! | Gemini | `/models/NAME:` and `generateContent`, `streamGenerateContent`, `countTokens`, `embedContent`, `batchEmbedContents` |
//!
//! Counting calls are free. A response id or `encrypted_content` is valid only on the account that made it.
//!
//! The control API needs no key. [`Provider`] offers the same to Rust callers.
//!
//! | Request | Does |
//! |---|---|
//! | `GET /_sim/totals` | [`Totals`] by account name |
//! | `GET /_sim/requests` | The last requests as [`Received`], oldest first |
//! | `POST /_sim/reset` | Returns to the configuration at the start, with nothing used or received |
//! | `PATCH /_sim/accounts/NAME` | Changes part of an [`AccountConfig`]: `{"rules": {"limits": {"tpm": 500, "rpm": null}}}` |
//! | `PUT /_sim/accounts/NAME/fault` | Forces a [`Simulate`] object on every request, or on the next `times`: `{"times": 2, "reply": {"status": 503}}`, `{"reset": true}`. `{}` clears it. |

mod answer;
mod anthropic;
mod config;
mod control;
mod count;
mod gemini;
mod openai;
mod request;
mod responses;
mod state;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};

use crate::account::Totals;
pub use config::{AccountConfig, Config, Simulate, Verbatim};
pub use control::Received;
use state::Shared;

const MAX_BODY_BYTES: usize = 128 << 20;

/// A running provider. Dropping it closes its port and its connections.
pub struct Provider {
    address: SocketAddr,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

/// Binds `config.listen` and serves on it.
pub async fn start(config: Config) -> Result<Provider> {
    let listener = TcpListener::bind(config.listen).await.with_context(|| format!("cannot bind {}", config.listen))?;
    serve(config, listener)
}

/// Serves on `listener`, in the current Tokio runtime.
pub fn serve(config: Config, listener: TcpListener) -> Result<Provider> {
    // Load the vocabulary now, so that the first request does not wait for it.
    tiktoken_rs::o200k_base_singleton();
    let address = listener.local_addr()?;
    let shared = Arc::new(Shared::new(config));
    let router = control::routes().fallback(answer::answer).layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    let task = tokio::spawn(accept(listener, router.with_state(shared.clone())));
    Ok(Provider { address, shared, task })
}

impl Provider {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// `http://ADDRESS`, with no path.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn totals(&self) -> BTreeMap<String, Totals> {
        self.shared.totals()
    }

    pub fn requests(&self) -> Vec<Received> {
        self.shared.journal.read()
    }

    pub fn reset(&self) {
        self.shared.reset();
    }

    /// As `PATCH /_sim/accounts/NAME`.
    pub fn change(&self, account: &str, patch: &Value) -> Result<()> {
        self.shared.change(account, patch)
    }

    /// As `PUT /_sim/accounts/NAME/fault`.
    pub fn set_fault(&self, account: &str, fault: &Value) -> Result<()> {
        self.shared.set_fault(account, fault)
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Marks a response that must not be sent.
#[derive(Clone)]
struct DropConnection;

/// Unlike `axum::serve`, this lets a handler drop its connection, and ends all connections when it is aborted.
async fn accept(listener: TcpListener, router: Router) {
    let mut connections = JoinSet::new();
    let mut listener = axum::serve::ListenerExt::tap_io(listener, |socket| drop(socket.set_nodelay(true)));
    loop {
        let (socket, _) = axum::serve::Listener::accept(&mut listener).await;
        let router = TowerToHyperService::new(router.clone());
        let service = service_fn(move |request| {
            let response = router.call(request);
            async move {
                let Ok(response) = response.await;
                match response.extensions().get() {
                    Some(DropConnection) => Err(io::Error::from(io::ErrorKind::ConnectionReset)),
                    None => Ok(response),
                }
            }
        });
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            let mut builder = auto::Builder::new(TokioExecutor::new());
            builder.http2().max_concurrent_streams(None);
            builder.serve_connection(TokioIo::new(socket), service).await
        });
    }
}
