//! Secrets that are shown once, and known afterwards only by their SHA-256.

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

/// A caller's key, and the digest by which a policy knows it.
pub struct ClientKey {
    pub secret: String,
    pub sha256: String,
}

impl ClientKey {
    pub fn mint() -> Result<ClientKey> {
        let secret = random("sk-sluice-")?;
        Ok(ClientKey { sha256: digest(&secret), secret })
    }
}

/// 256 random bits after `prefix`, fit for a header or a URL.
pub fn random(prefix: &str) -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)?;
    Ok(format!("{prefix}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes)))
}

pub fn digest(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}
