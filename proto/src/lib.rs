//! The gRPC contract between Sluice's proxies and its sidecar, which the `.proto` files in `sluice/v1` state.
//!
//! Each message in [`v1`] has a twin in `sluice-governor`. `From<&Twin>` and `TryFrom<Message>` convert between the
//! two; [`encode`] and [`decode`] go straight to and from bytes.

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::unreachable)]
#![deny(clippy::indexing_slicing, clippy::string_slice)]

#[macro_use]
mod field;
mod twins;

use prost::Message;

/// The generated messages and, with the feature `tonic`, clients and servers.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/sluice.v1.rs"));
}

pub const SERVICE: &str = "sluice.v1.Quota";
/// `Report` to `Reply`.
pub const SYNC: &str = "Sync";
/// `Ticket` to `Verdict`.
pub const ADMIT: &str = "Admit";
/// `Withdrawal` to an empty message.
pub const WITHDRAW: &str = "Withdraw";
/// `UsageBatch` to an empty message.
pub const RECORD: &str = "Record";

/// The metadata that carries the token, after [`TOKEN_PREFIX`].
pub const TOKEN_METADATA: &str = "authorization";
pub const TOKEN_PREFIX: &str = "Bearer ";

/// Room for a policy of 16 MiB beside a full report on 10,000 scopes.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error(transparent)]
    Bytes(#[from] prost::DecodeError),
    /// It is missing, out of range, or from a newer release.
    #[error("no valid {0} in the message")]
    Field(&'static str),
}

/// A type of the governor that travels as a message.
pub trait Twin: TryFrom<Self::Message, Error = Malformed> {
    type Message: Message + Default + for<'a> From<&'a Self>;
}

pub fn encode<T: Twin>(value: &T) -> Vec<u8> {
    T::Message::from(value).encode_to_vec()
}

pub fn decode<T: Twin>(bytes: &[u8]) -> Result<T, Malformed> {
    T::Message::decode(bytes)?.try_into()
}

#[cfg(feature = "tonic")]
impl From<Malformed> for tonic::Status {
    fn from(error: Malformed) -> tonic::Status {
        tonic::Status::invalid_argument(error.to_string())
    }
}
