//! Weighted fairness between those who compete for one scope.
//!
//! From the moment that anybody is held back, each party's `load / weight` is added up, for tenants and for the teams
//! of each. Among waiters, the party with the least goes first. That alone is not enough for requests that wait only
//! a moment, since they seldom meet in a queue. So a party also leaves free a multiple of its lead over any other
//! that was lately held back, and what it leaves is there when the other's next request comes.

use serde::{Deserialize, Serialize};

use crate::policy::Party;
use crate::{Span, Time};

/// How far, in milliseconds of load, a party may fall behind and still catch up.
const MAX_LAG: f64 = 20_000.0;
/// Each second in which a party is held back, it is taken to want more for this much longer, up to the most.
const HUNGER: Span = Span::seconds(3);
const MOST_HUNGER: Span = Span::seconds(30);
const LEAD_FACTOR: f64 = 4.0;
/// How long a party's place is kept while it is silent: if it is behind, and if it is ahead.
const LAG_MEMORY: Span = Span::MINUTE;
const LEAD_MEMORY: Span = Span::minutes(10);
/// Beyond this many parties, the one that has been silent longest is forgotten.
const MOST_PARTIES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Service {
    party: u32,
    /// For a team, its tenant.
    parent: Option<u32>,
    weight: f64,
    served: f64,
    at: Time,
    hunger: Option<Hunger>,
}

/// When a party was last held back, at which priority, and until when it is taken to want more.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Hunger {
    at: Time,
    priority: u8,
    until: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Fairness {
    /// Ordered by party.
    services: Vec<Service>,
    /// Where a party that starts to compete begins: for tenants, and for teams.
    front: [f64; 2],
}

impl Fairness {
    pub fn tidy(&mut self, now: Time) {
        let [tenants_front, teams_front] = self.front;
        self.services.retain(|service| {
            let is_ahead = service.served > if service.parent.is_some() { teams_front } else { tenants_front };
            now - service.at < if is_ahead { LEAD_MEMORY } else { LAG_MEMORY }
        });
    }

    fn place(&self, party: u32) -> Result<usize, usize> {
        self.services.binary_search_by_key(&party, |service| service.party)
    }

    /// The present standing of a tenant and of its team.
    fn services(&self, parties: &[Party; 2]) -> [Service; 2] {
        let service = |party: &Party, parent, front: f64| {
            let known = self.place(party.id).ok().and_then(|place| self.services.get(place));
            Service {
                party: party.id,
                parent,
                weight: party.weight,
                served: known.map_or(front, |known| known.served.max(front - MAX_LAG / party.weight)),
                at: Time::default(),
                hunger: known.and_then(|known| known.hunger),
            }
        };
        let ([tenant, team], [tenants_front, teams_front]) = (parties, self.front);
        [service(tenant, None, tenants_front), service(team, Some(tenant.id), teams_front)]
    }

    fn store(&mut self, service: Service) {
        match self.place(service.party) {
            Ok(place) => self.services.get_mut(place).into_iter().for_each(|known| *known = service),
            Err(place) => self.services.insert(place, service),
        }
        let stalest = || self.services.iter().enumerate().min_by_key(|(_, service)| service.at);
        if let Some((place, _)) = (self.services.len() > MOST_PARTIES).then(stalest).flatten() {
            self.services.remove(place);
        }
    }

    /// How much the tenant and the team have been served, by weight.
    pub fn served(&self, parties: &[Party; 2]) -> [f64; 2] {
        self.services(parties).map(|service| service.served)
    }

    /// Adds `load` milliseconds to their service, if anybody was held back lately.
    pub fn serve(&mut self, parties: &[Party; 2], load: f64, now: Time) {
        if !self.services.iter().any(|service| service.hunger.is_some_and(|it| now - it.at < LAG_MEMORY)) {
            return;
        }
        let services = self.services(parties);
        self.front.iter_mut().zip(&services).for_each(|(front, service)| *front = front.max(service.served));
        for service in services {
            self.store(Service { served: service.served + load / service.weight, at: now, ..service });
        }
    }

    /// Adds to their service what a request used beyond the guess, which may be negative.
    pub fn correct(&mut self, parties: [u32; 2], excess: f64) {
        for service in self.services.iter_mut().filter(|service| parties.contains(&service.party)) {
            service.served += excess / service.weight;
        }
    }

    /// Notes that their request was held back. Says whether that is news.
    pub fn hold_back(&mut self, parties: &[Party; 2], priority: u8, now: Time) -> bool {
        let services = self.services(parties);
        let is_known = |hunger: Hunger| hunger.priority <= priority && now - hunger.at < Span::SECOND;
        let is_news = !services.iter().all(|service| service.hunger.is_some_and(is_known));
        for service in services.into_iter().filter(|_| is_news) {
            let left = service.hunger.map_or(Span::ZERO, |hunger| hunger.until - now);
            let hunger = Hunger { at: now, priority, until: now + (left + HUNGER).min(MOST_HUNGER) };
            self.store(Service { hunger: Some(hunger), at: now, ..service });
        }
        is_news
    }

    /// The milliseconds of load that they must leave to rivals who are behind and no less urgent. A rival that was
    /// held back only once is owed little, and not for long.
    pub fn owed(&self, parties: &[Party; 2], priority: u8, now: Time) -> f64 {
        let own = self.services(parties);
        let owed_to = |rival: &Service| {
            let hunger = rival.hunger.filter(|hunger| hunger.priority <= priority)?;
            let own = own.iter().find(|own| own.parent == rival.parent && own.party != rival.party)?;
            let lead = (own.served - rival.served) * own.weight.min(rival.weight);
            Some((LEAD_FACTOR * lead).min((hunger.until - now).0 as f64 / 2.0))
        };
        self.services.iter().filter_map(owed_to).fold(0.0, f64::max)
    }
}
