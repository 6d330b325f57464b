//! Signs the owner into the values by which a caller refers to state that a provider holds.
//!
//! A sealed value is `value ‖ mark ‖ base64url(account ‖ mac)`, where `mac` is the first 96 bits of
//! `HMAC-SHA256(secret, account ‖ tenant ‖ digest(kind, value))`. The hexadecimal part of an id is packed into
//! base64url first, which keeps OpenAI's ids within 64 characters.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

const PLAIN: &str = "-sl";
const PACKED: &str = "-sp";
const MAC_BYTES: usize = 12;
/// The length of the mark and what follows it.
pub(crate) const SUFFIX_BYTES: usize = 3 + 22;

/// How a request refers to stored state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateKind {
    /// `previous_response_id`. Sealed.
    Response,
    /// `encrypted_content` of a reasoning or compaction item. Sealed.
    EncryptedContent,
    /// An `item_reference`, or a reasoning item with only its id. Never sealed: each delta of a stream repeats the id.
    Item,
    /// `conversation`. Never sealed: it is made by a call that Sluice does not serve.
    Conversation,
    /// Gemini's `cachedContent`. Never sealed, for the same reason.
    CachedContent,
    /// A file, vector store or container. Never sealed, for the same reason.
    File,
}

/// One reference to stored state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateRef {
    pub kind: StateKind,
    claim: Option<Claim>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Claim {
    account: u32,
    mac: [u8; MAC_BYTES],
    digest: [u8; 32],
}

/// A sealed value, taken apart but not yet verified.
pub(crate) struct Opened {
    pub reference: StateRef,
    /// The provider's value, where that is more than the sealed one without its suffix.
    pub unpacked: Option<String>,
}

impl StateRef {
    pub(crate) fn unsealed(kind: StateKind) -> StateRef {
        StateRef { kind, claim: None }
    }

    /// The tag of the account that a sealed value names. Trust it only after [`Seal::verifies`].
    pub fn account(&self) -> Option<u32> {
        self.claim.as_ref().map(|claim| claim.account)
    }

    pub(crate) fn open(kind: StateKind, sealed: &str) -> Option<Opened> {
        let (value, suffix) = sealed.split_at_checked(sealed.len().checked_sub(SUFFIX_BYTES)?)?;
        let (mark, claim) = suffix.split_at_checked(PLAIN.len())?;
        let unpacked = match (mark, kind) {
            (PLAIN, StateKind::Response | StateKind::EncryptedContent) => None,
            (PACKED, StateKind::Response) if value.len() <= 256 => {
                Some(format!("resp_{}", hex::encode(BASE64.decode(value.strip_prefix("resp_")?).ok()?)))
            }
            _ => return None,
        };
        let claim = BASE64.decode(claim).ok()?;
        let (account, mac) = claim.split_first_chunk()?;
        let digest = digest(kind, unpacked.as_deref().unwrap_or(value));
        let claim = Claim { account: u32::from_be_bytes(*account), mac: mac.try_into().ok()?, digest };
        Some(Opened { reference: StateRef { kind, claim: Some(claim) }, unpacked })
    }
}

/// The right of one tenant to state held by one account.
#[derive(Clone)]
pub struct Seal {
    account: u32,
    keyed: Hmac<Sha256>,
}

impl Seal {
    pub fn new(secret: &[u8], account: u32, tenant: &str) -> Seal {
        // HMAC takes a key of any length; this is its form that cannot fail.
        let keyed = Hmac::new(&sha2::Sha512::digest(secret));
        Seal { account, keyed: keyed.chain_update(account.to_be_bytes()).chain_update(tenant) }
    }

    /// Whether `reference` was sealed for this tenant and account.
    pub fn verifies(&self, reference: &StateRef) -> bool {
        reference.claim.as_ref().is_some_and(|claim| {
            claim.account == self.account
                && self.keyed.clone().chain_update(claim.digest).verify_truncated_left(&claim.mac).is_ok()
        })
    }

    /// The sealed form of `value`, which is spelled `raw` in JSON.
    pub(crate) fn seal(&self, kind: StateKind, value: &str, raw: &str) -> String {
        let mac = self.keyed.clone().chain_update(digest(kind, value)).finalize().into_bytes();
        let claim: Vec<u8> = self.account.to_be_bytes().into_iter().chain(mac.into_iter().take(MAC_BYTES)).collect();
        let packable = |digits: &&str| digits.len() <= 128 && !digits.bytes().any(|byte| byte.is_ascii_uppercase());
        let digits = value.strip_prefix("resp_").filter(|_| kind == StateKind::Response).filter(packable);
        match digits.and_then(|digits| hex::decode(digits).ok()) {
            Some(bytes) => ["resp_", &BASE64.encode(bytes), PACKED, &BASE64.encode(claim)].concat(),
            None => [raw, PLAIN, &BASE64.encode(claim)].concat(),
        }
    }
}

/// Agents resend hundreds of kilobytes of encrypted content, so only its length and ends are read. The ends hold the
/// provider's own nonce and authentication tag, so the provider refuses any other middle.
fn digest(kind: StateKind, value: &str) -> [u8; 32] {
    const END: usize = 48;
    let bytes = value.as_bytes();
    let hash = Sha256::new().chain_update([kind as u8]).chain_update((bytes.len() as u64).to_be_bytes());
    match (kind, bytes.first_chunk::<END>(), bytes.last_chunk::<END>()) {
        (StateKind::EncryptedContent, Some(head), Some(tail)) => hash.chain_update(head).chain_update(tail),
        _ => hash.chain_update(bytes),
    }
    .finalize()
    .into()
}
