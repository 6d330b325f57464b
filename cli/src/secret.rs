//! New keys and tokens.

use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

/// 256 random bits, fit for a header or a URL.
pub fn token() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("the system gave no random numbers: {error}"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// A caller's key, and the digest by which a policy knows it.
pub struct ClientKey {
    pub secret: String,
    pub sha256: String,
}

impl ClientKey {
    pub fn mint() -> Result<ClientKey> {
        let secret = format!("sk-sluice-{}", token()?);
        Ok(ClientKey { sha256: hex::encode(Sha256::digest(&secret)), secret })
    }
}
