//! Requests that refer to state which one account holds.
//!
//! Response ids and encrypted reasoning are sealed on their way out with the account and the tenant, so any proxy
//! can send the next request to the right account, and no other tenant can use them. A reference that bears no seal
//! is let through only for a tenant with `stored_state`, or where there is one tenant alone.

use sluice_dialects::{Outline, Seal};
use sluice_governor::Api;
use sluice_governor::policy::{Account, Caller, Profile};

use crate::gateway::Filter;
use crate::refusal::Invalid;

fn refused(message: &str) -> Invalid {
    Invalid::new(403, "stored_state_not_allowed", message)
}

impl Filter<'_> {
    /// The seals that an account's state may bear for a tenant. The first is put on new state.
    fn seals(&self, account: &Account, tenant: &str) -> impl Iterator<Item = Seal> {
        // With no secret at all, the name of this start of Envoy serves: it is random, and no caller sees it.
        let last_resort = self.core.worker.proxy_id().to_be_bytes();
        let seal = move |secret: &[u8]| Seal::new(secret, account.tag, tenant);
        self.core.secrets.signing_keys(account).map(seal).chain(std::iter::once_with(move || seal(&last_resort)))
    }

    fn has_one_tenant(&self) -> bool {
        let spec = &self.policy().spec;
        let has_anonymous = spec.default_tenant.is_none() && self.policy().identities.is_open();
        spec.tenants.len() + usize::from(has_anonymous) <= 1
    }

    /// The seal for the state that a reply creates, unless there is only one tenant and one place for it to be.
    pub fn seal_for(&self, api: Api, account: &Account, caller: &Caller) -> Option<Seal> {
        let mut holders = self.policy().accounts.iter().filter(|account| account.apis.contains(&Api::Responses));
        let is_needed = api == Api::Responses && (!self.has_one_tenant() || holders.nth(1).is_some());
        is_needed.then(|| self.seals(account, &caller.tenant.name).next()).flatten()
    }

    /// The tag of the account that a request must go to.
    pub fn account_holding(
        &self,
        outline: &Outline,
        profile: &Profile,
        caller: &Caller,
    ) -> Result<Option<u32>, Invalid> {
        let api = outline.call.api;
        let mut accounts = profile.targets.iter().filter(|it| caller.tenant.allows(it)).map(|it| &it.model.account);
        if outline.state.is_empty() {
            // What such a tenant creates must be where its unsealed references will look.
            let home = caller.tenant.stored_state.filter(|_| api == Api::Responses);
            return Ok(home.filter(|tag| accounts.any(|account| account.tag == *tag)));
        }
        let sealed = || outline.state.iter().filter(|reference| reference.account().is_some());
        let holder = sealed().find_map(|reference| reference.account());
        if let Some(tag) = holder {
            let account = self.policy().accounts.iter().find(|account| account.tag == tag);
            let seals: Vec<Seal> =
                account.iter().flat_map(|account| self.seals(account, &caller.tenant.name)).collect();
            if !sealed().all(|reference| seals.iter().any(|seal| seal.verifies(reference))) {
                return Err(refused(
                    "the request refers to stored state that is not this tenant's, or not in one place",
                ));
            }
        }
        if sealed().count() == outline.state.len() {
            return Ok(holder);
        }
        match caller.tenant.stored_state {
            Some(tag) if holder.is_none_or(|holder| holder == tag) => Ok(Some(tag)),
            None if self.has_one_tenant() => Ok(holder.or(accounts.find(|it| it.apis.contains(&api)).map(|it| it.tag))),
            _ => Err(refused(
                "the request refers to stored state whose owner Sluice cannot tell; the tenant needs `stored_state`",
            )),
        }
    }
}
