//! The bounds on what waits in one Envoy, wherever it is being decided.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::roster::Backlogs;
use crate::Time;
use crate::admission::Request;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Backlog {
    pub requests: u64,
    pub bytes: u64,
}

impl Backlog {
    pub fn plus(self, other: Backlog) -> Backlog {
        Backlog {
            requests: self.requests.saturating_add(other.requests),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }
}

struct Seat {
    class: Arc<str>,
    tenant: u32,
    arrived: Time,
    bytes: u64,
}

#[derive(Default)]
struct Seated {
    by_arrival: BTreeSet<(Time, u64)>,
    bytes: u64,
}

pub(super) enum Space {
    Free,
    /// There is space if this request gives up its own.
    After(u64),
    Full,
}

#[derive(Default)]
pub(super) struct WaitingRoom {
    seats: HashMap<u64, Seat>,
    /// By class, then by tenant.
    tenants: BTreeMap<Arc<str>, BTreeMap<u32, Seated>>,
    pub backlogs: Backlogs,
}

impl WaitingRoom {
    /// When a class is full, the newest request of the tenant that takes up most of it makes way for a tenant that
    /// takes up less. So no tenant can shut the others out of a queue.
    pub fn space(&self, request: &Request, bytes: u64, elsewhere: Backlog) -> Space {
        let class = &request.class;
        let new = Backlog { requests: 1, bytes };
        let part = |it: Backlog| {
            (it.requests as f64 / class.max_queued as f64).max(it.bytes as f64 / class.max_queued_bytes as f64)
        };
        if part(self.backlogs.get(&class.name).copied().unwrap_or_default().plus(elsewhere).plus(new)) <= 1.0 {
            return Space::Free;
        }
        let backlog = |seated: &Seated| Backlog { requests: seated.by_arrival.len() as u64, bytes: seated.bytes };
        let Some(tenants) = self.tenants.get(&class.name) else { return Space::Full };
        let own = part(tenants.get(&request.caller.tenant.party.id).map(backlog).unwrap_or_default().plus(new));
        let largest = tenants.values().max_by(|a, b| part(backlog(a)).total_cmp(&part(backlog(b))));
        let newest = largest.filter(|seated| part(backlog(seated)) > own).and_then(|seated| seated.by_arrival.last());
        newest.map_or(Space::Full, |(_, id)| Space::After(*id))
    }

    pub fn has(&self, id: u64) -> bool {
        self.seats.contains_key(&id)
    }

    pub fn enter(&mut self, id: u64, request: &Request, bytes: u64) {
        let (class, tenant) = (request.class.name.clone(), request.caller.tenant.party.id);
        let backlog = self.backlogs.entry(class.clone()).or_default();
        *backlog = backlog.plus(Backlog { requests: 1, bytes });
        let seated = self.tenants.entry(class.clone()).or_default().entry(tenant).or_default();
        seated.by_arrival.insert((request.arrived, id));
        seated.bytes = seated.bytes.saturating_add(bytes);
        self.seats.insert(id, Seat { class, tenant, arrived: request.arrived, bytes });
    }

    pub fn leave(&mut self, id: u64) {
        let Some(seat) = self.seats.remove(&id) else { return };
        if let Some(backlog) = self.backlogs.get_mut(&seat.class) {
            backlog.requests = backlog.requests.saturating_sub(1);
            backlog.bytes = backlog.bytes.saturating_sub(seat.bytes);
        }
        if let Some(seated) = self.tenants.get_mut(&seat.class).and_then(|tenants| tenants.get_mut(&seat.tenant)) {
            seated.by_arrival.remove(&(seat.arrived, id));
            seated.bytes = seated.bytes.saturating_sub(seat.bytes);
        }
    }
}
