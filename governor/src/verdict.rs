//! What becomes of a request, in the words that callers, logs and metrics see.

use serde::{Deserialize, Serialize};

use crate::policy::{GaugeId, Key};
use crate::{Cause, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Admitted,
    Queued,
    Borrowed,
    Fallback,
    RejectedLocally,
    QueueTimeout,
    Paused,
    TooLarge,
    AdmittedThenProviderRejected,
    /// One attempt failed and another followed. The request itself is counted under its last attempt.
    FailedOver,
}

impl Decision {
    pub const fn name(self) -> &'static str {
        match self {
            Decision::Admitted => "admitted",
            Decision::Queued => "queued",
            Decision::Borrowed => "borrowed",
            Decision::Fallback => "fallback",
            Decision::RejectedLocally => "rejected_locally",
            Decision::QueueTimeout => "queue_timeout",
            Decision::Paused => "paused",
            Decision::TooLarge => "too_large",
            Decision::AdmittedThenProviderRejected => "admitted_then_provider_rejected",
            Decision::FailedOver => "failed_over",
        }
    }
}

/// Whose quota a request was served from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// Nobody has a share of it.
    #[default]
    Unshared,
    Guaranteed,
    /// Guaranteed, and taken back from borrowers who wanted it.
    Reclaimed,
    Borrowed,
}

impl Standing {
    pub const fn name(self) -> &'static str {
        match self {
            Standing::Unshared => "unshared",
            Standing::Guaranteed => "guaranteed",
            Standing::Reclaimed => "reclaimed",
            Standing::Borrowed => "borrowed",
        }
    }
}

/// What stood in a request's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limiter {
    Limit(GaugeId),
    /// The limit has room, but it is kept for the owners of shares or for a higher priority.
    Reserved(GaugeId),
    Ramp(GaugeId),
    Cooldown(Cause),
    QueueFull,
    Paused,
    /// The target's context window.
    Context,
    /// The sidecar cannot be reached, and the policy allows nothing without it.
    Sidecar,
    /// No target speaks the request's API.
    Api,
    /// No target is in the tenant's regions.
    Region,
    /// No target can do what the request needs.
    Capability,
    /// A USD limit applies and no target has a price.
    Price,
    /// No target is on the account that holds the request's stored state.
    StoredState,
    /// Every target has already failed this request.
    Tried,
}

impl Limiter {
    pub fn name(self) -> String {
        match self {
            Limiter::Limit(gauge) | Limiter::Reserved(gauge) => return gauge.name(),
            Limiter::Ramp(_) => "ramp",
            Limiter::Cooldown(_) => "cooldown",
            Limiter::QueueFull => "queue_full",
            Limiter::Paused => "paused",
            Limiter::Context => "context",
            Limiter::Sidecar => "sidecar",
            Limiter::Api => "api",
            Limiter::Region => "region",
            Limiter::Capability => "capability",
            Limiter::Price => "price",
            Limiter::StoredState => "stored_state",
            Limiter::Tried => "attempts",
        }
        .into()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub decision: Decision,
    pub limiter: Limiter,
    /// The scope that ran out.
    pub scope: Option<Key>,
    /// The target that came nearest, by its place in the profile.
    pub target: Option<u32>,
    /// When the same request would fit; absent if waiting cannot help.
    pub retry_after: Option<Span>,
    /// Whether the profile has a fallback that this request may use.
    pub fallback_allowed: bool,
}

impl Refusal {
    pub fn new(decision: Decision, limiter: Limiter) -> Refusal {
        Refusal { decision, limiter, scope: None, target: None, retry_after: None, fallback_allowed: false }
    }

    /// For a request whose caller an operator removed while it waited.
    pub fn withdrawn(caller: Key) -> Refusal {
        Refusal { scope: Some(caller), ..Refusal::new(Decision::Paused, Limiter::Paused) }
    }
}

/// The choice made for an admitted request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grant {
    /// By its place in the profile.
    pub target: u32,
    pub standing: Standing,
    /// It had to wait for quota.
    pub queued: bool,
    /// It tests whether a target has recovered.
    pub probe: bool,
    /// In shadow mode, how it would have been refused.
    pub shadow: Option<Refusal>,
    /// The tightest of the caller's own limits on requests and on tokens.
    pub requests_left: Option<Remaining>,
    pub tokens_left: Option<Remaining>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remaining {
    pub limit: u64,
    pub remaining: u64,
    /// Until all of the limit is free again.
    pub reset: Span,
}
