//! What the workers of one Envoy share about their link to the sidecar.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::ledger::{Allowance, Holder};
use crate::spec::{SidecarSpec, WhenDown};

pub(super) const LINK: &str = "link";
/// The JSON of the overrides that [`Link::revision`] names.
pub(super) const OVERRIDES: &str = "overrides";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Link {
    pub proxy: u64,
    /// The worker that reports, and when it last said so.
    pub reporter: Option<Reporting>,
    pub sequence: u64,
    pub leased_until: Time,
    /// The leases have just come back, and the sidecar has yet to hear of the last requests admitted without them.
    pub is_catching_up: bool,
    /// This proxy's rank and the size of the fleet, once the sidecar has told.
    pub place: Option<(u32, u32)>,
    pub revision: u64,
    pub rollouts: Vec<(Arc<str>, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Reporting {
    pub holder: Holder,
    /// The digest of its policy.
    pub policy: u64,
    pub renewed: Time,
}

impl Link {
    pub fn allowance(&self, sidecar: &SidecarSpec, now: Time) -> Allowance {
        let most = sidecar.max_proxies.map(|most| most.0);
        match (self.place, most) {
            _ if now < self.leased_until => Allowance::Leased,
            _ if sidecar.when_down == WhenDown::Refuse => Allowance::Nothing,
            (Some((rank, proxies)), _) => {
                Allowance::Part { rank: rank.into(), of: most.unwrap_or(1).max(proxies.into()) }
            }
            // Its rank is unknown, and the first has the smallest part.
            (None, Some(of)) => Allowance::Part { rank: 0, of },
            (None, None) => Allowance::Nothing,
        }
    }
}
