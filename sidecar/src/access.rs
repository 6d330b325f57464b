//! Tokens and TLS.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::{env, fmt, fs};

use anyhow::{Context, Result, ensure};
use sluice_governor::spec::{SidecarSpec, TlsSpec};
use sluice_proto::{TOKEN_METADATA, TOKEN_PREFIX};
use subtle::ConstantTimeEq;
use tempfile::NamedTempFile;
use tonic::service::Interceptor;
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};
use tonic::{Request, Status};

const ADMIN_TOKEN_FILE: &str = "admin-token";

/// A shared secret that fits in a header. `Debug` does not show it.
#[derive(Clone)]
pub struct Token(Arc<str>);

impl Token {
    pub fn new(text: &str) -> Result<Token> {
        let text = text.trim();
        let fits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(fits, "a token is one word of printable ASCII");
        Ok(Token(text.into()))
    }

    /// 256 random bits.
    pub fn random() -> Result<Token> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes)?;
        Token::new(&hex::encode(bytes))
    }

    pub(crate) fn from_env(name: &str) -> Result<Token> {
        Token::new(&env::var(name).unwrap_or_default()).with_context(|| format!("set ${name} to a token"))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Takes as long for a near miss as for a wild guess.
    pub fn matches(&self, presented: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(presented).into()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// The admin token: from the policy's `admin_token_env`, else the one that a sidecar keeps in the folder `data`.
pub fn admin_token(spec: &SidecarSpec, data: &Path) -> Result<Token> {
    if let Some(name) = &spec.admin_token_env {
        return Token::from_env(&name.0);
    }
    let path = data.join(ADMIN_TOKEN_FILE);
    let read = || Token::new(&fs::read_to_string(&path)?);
    read().with_context(|| format!("cannot read the admin token from {}", path.display()))
}

/// Leaves a token in `data`, readable by its owner alone, unless one is there.
pub fn keep_admin_token(data: &Path) -> Result<()> {
    let path = data.join(ADMIN_TOKEN_FILE);
    if !path.exists() {
        fs::create_dir_all(data)?;
        let mut file = NamedTempFile::new_in(data)?;
        writeln!(file, "{}", Token::random()?.reveal())?;
        file.as_file().sync_all()?;
        // Another sidecar that shares the folder may have been quicker.
        file.persist_noclobber(&path).map(drop).or_else(|error| if path.exists() { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

/// Turns away a call without the token, before its message is read.
#[derive(Clone)]
pub struct Demand(pub Option<Token>);

impl Interceptor for Demand {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let Some(token) = &self.0 else { return Ok(request) };
        let header = request.metadata().get(TOKEN_METADATA);
        match header.and_then(|value| value.as_bytes().strip_prefix(TOKEN_PREFIX.as_bytes())) {
            Some(presented) if token.matches(presented) => Ok(request),
            _ => Err(Status::unauthenticated("the sidecar's token is missing or wrong")),
        }
    }
}

/// Adds the token to a call.
#[derive(Clone)]
pub struct Present(pub Option<Token>);

impl Interceptor for Present {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = self.0.as_ref().and_then(|token| [TOKEN_PREFIX, token.reveal()].concat().parse().ok()) {
            request.metadata_mut().insert(TOKEN_METADATA, value);
        }
        Ok(request)
    }
}

pub fn server_tls(tls: &TlsSpec) -> Result<ServerTlsConfig> {
    let files = tls.cert_file.as_deref().zip(tls.key_file.as_deref());
    let (chain, key) = files.context("sidecar.tls needs `cert_file` and `key_file` to serve")?;
    Ok(ServerTlsConfig::new().identity(Identity::from_pem(read_pem(chain)?, read_pem(key)?)))
}

/// Trusts another sidecar as a proxy would. `host` is the one in the policy's address.
pub fn client_tls(tls: &TlsSpec, host: &str) -> Result<ClientTlsConfig> {
    let config = ClientTlsConfig::new().domain_name(tls.server_name.as_deref().unwrap_or(host));
    Ok(match &tls.ca_file {
        Some(path) => config.ca_certificate(Certificate::from_pem(read_pem(path)?)),
        None => config.with_native_roots(),
    })
}

pub fn read_pem(path: &str) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {path}"))
}
