//! The bounds on what waits in one Envoy, wherever it is being decided.
//!
//! When a class is full, the newest request of the tenant that takes up most of it makes way for a tenant that takes
//! up less, so no tenant can shut the others out of a queue. If that request is another worker's, the class is
//! overbooked until that worker's next heartbeat.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::roster::Crowds;
use crate::Time;
use crate::admission::Request;
use crate::policy::Class;

/// How many times its bounds an overbooked class may hold.
const MOST_OVERBOOKED: f64 = 2.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Backlog {
    pub requests: u64,
    pub bytes: u64,
}

impl Backlog {
    fn plus(self, other: Backlog) -> Backlog {
        Backlog {
            requests: self.requests.saturating_add(other.requests),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }

    /// How much of a class's queue it takes up.
    fn part_of(self, class: &Class) -> f64 {
        (self.requests as f64 / class.max_queued as f64).max(self.bytes as f64 / class.max_queued_bytes as f64)
    }
}

/// What one worker has waiting in one class, and the tenant with the most of that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Crowd {
    pub all: Backlog,
    largest: (u32, Backlog),
}

struct Seat {
    class: Arc<Class>,
    tenant: u32,
    arrived: Time,
    bytes: u64,
}

#[derive(Default)]
struct Seated {
    by_arrival: BTreeSet<(Time, u64)>,
    bytes: u64,
}

impl Seated {
    fn backlog(&self) -> Backlog {
        Backlog { requests: self.by_arrival.len() as u64, bytes: self.bytes }
    }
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
}

impl WaitingRoom {
    fn seated(&self, class: &Class) -> impl Iterator<Item = (u32, Backlog)> {
        self.tenants.get(&class.name).into_iter().flatten().map(|(tenant, seated)| (*tenant, seated.backlog()))
    }

    pub fn crowd(&self, class: &Class) -> Crowd {
        let all = self.seated(class).fold(Backlog::default(), |sum, (_, backlog)| sum.plus(backlog));
        Crowd { all, largest: largest(self.seated(class), class) }
    }

    /// Those of the classes in which anything waits.
    pub fn crowds(&self) -> Crowds {
        let class_of = |tenants: &BTreeMap<u32, Seated>| {
            let (_, id) = tenants.values().next()?.by_arrival.first()?;
            self.seats.get(id).map(|seat| &seat.class)
        };
        self.tenants.values().filter_map(class_of).map(|class| (class.name.clone(), self.crowd(class))).collect()
    }

    fn total(&self, class: &Class, elsewhere: &[Crowd]) -> Backlog {
        let own = self.seated(class).map(|(_, backlog)| backlog);
        own.chain(elsewhere.iter().map(|crowd| crowd.all)).fold(Backlog::default(), Backlog::plus)
    }

    /// What each tenant is known to have waiting in all workers.
    fn by_tenant(&self, class: &Class, elsewhere: &[Crowd]) -> BTreeMap<u32, Backlog> {
        let mut sums = BTreeMap::<u32, Backlog>::new();
        for (tenant, backlog) in self.seated(class).chain(elsewhere.iter().map(|crowd| crowd.largest)) {
            let sum = sums.entry(tenant).or_default();
            *sum = sum.plus(backlog);
        }
        sums
    }

    fn newest(&self, class: &Class, tenant: u32) -> Option<u64> {
        self.tenants.get(&class.name)?.get(&tenant)?.by_arrival.last().map(|(_, id)| *id)
    }

    pub fn space(&self, request: &Request, bytes: u64, elsewhere: &[Crowd]) -> Space {
        let (class, new) = (&*request.class, Backlog { requests: 1, bytes });
        let fill = self.total(class, elsewhere).plus(new).part_of(class);
        if fill <= 1.0 {
            return Space::Free;
        }
        let tenants = self.by_tenant(class, elsewhere);
        let own = tenants.get(&request.caller.tenant.party.id).copied().unwrap_or_default().plus(new);
        let (tenant, backlog) = largest(tenants.into_iter(), class);
        match self.newest(class, tenant) {
            _ if backlog.part_of(class) <= own.part_of(class) => Space::Full,
            Some(id) => Space::After(id),
            None if fill <= MOST_OVERBOOKED => Space::Free,
            None => Space::Full,
        }
    }

    /// The request that must go from an overbooked class, if it is this worker's.
    pub fn surplus(&self, class: &Class, elsewhere: &[Crowd]) -> Option<u64> {
        let is_overbooked = self.total(class, elsewhere).part_of(class) > 1.0;
        let (tenant, _) = is_overbooked.then(|| largest(self.by_tenant(class, elsewhere).into_iter(), class))?;
        self.newest(class, tenant)
    }

    pub fn has(&self, id: u64) -> bool {
        self.seats.contains_key(&id)
    }

    pub fn enter(&mut self, id: u64, request: &Request, bytes: u64) {
        let (class, tenant) = (request.class.clone(), request.caller.tenant.party.id);
        let seated = self.tenants.entry(class.name.clone()).or_default().entry(tenant).or_default();
        seated.by_arrival.insert((request.arrived, id));
        seated.bytes = seated.bytes.saturating_add(bytes);
        self.seats.insert(id, Seat { class, tenant, arrived: request.arrived, bytes });
    }

    pub fn leave(&mut self, id: u64) {
        let Some(seat) = self.seats.remove(&id) else { return };
        let Some(tenants) = self.tenants.get_mut(&seat.class.name) else { return };
        let Some(seated) = tenants.get_mut(&seat.tenant) else { return };
        seated.by_arrival.remove(&(seat.arrived, id));
        seated.bytes = seated.bytes.saturating_sub(seat.bytes);
        if seated.by_arrival.is_empty() {
            tenants.remove(&seat.tenant);
        }
    }
}

fn largest(tenants: impl Iterator<Item = (u32, Backlog)>, class: &Class) -> (u32, Backlog) {
    tenants.max_by(|(_, a), (_, b)| a.part_of(class).total_cmp(&b.part_of(class))).unwrap_or_default()
}
