//! Provider keys and other secrets. They come from the environment alone, since Envoy shows configuration in clear.

use sluice_governor::Policy;
use sluice_governor::policy::Account;

pub struct Secrets {
    /// By account, then by key.
    keys: Vec<Vec<String>>,
    signing_key: Option<String>,
}

pub fn variable(name: &str) -> Result<String, String> {
    // A secret that was read from a file often ends in a line break.
    let value = std::env::var(name).unwrap_or_default().trim().to_owned();
    match value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
        _ if value.is_empty() => Err(format!("{name} is not set: set it for Envoy, and list it in `host_env_keys`")),
        true => Ok(value),
        false => Err(format!("{name} holds a character that a header cannot carry")),
    }
}

impl Secrets {
    pub fn read(policy: &Policy) -> Result<Secrets, String> {
        let keys = policy.accounts.iter().map(|account| account.keys.iter().map(|name| variable(name)).collect());
        Ok(Secrets {
            keys: keys.collect::<Result<_, _>>()?,
            signing_key: policy.spec.signing_key_env.as_ref().map(|name| variable(&name.0)).transpose()?,
        })
    }

    pub fn keys(&self, account: &Account) -> &[String] {
        self.keys.get(account.index).map_or(&[], Vec::as_slice)
    }

    /// What may have signed the ids of an account's stored state. The first signs new ones.
    pub fn signing_keys<'a>(&'a self, account: &Account) -> impl Iterator<Item = &'a [u8]> {
        let all = self.signing_key.iter().chain(self.keys(account));
        all.map(String::as_bytes)
    }
}
