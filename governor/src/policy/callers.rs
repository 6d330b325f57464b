//! The hierarchy of callers: organisation, tenant, team, key.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::classes::DEFAULT_CLASS;
use super::{Account, Build, Class, Identities, Key, Level, Profiles, Scope, Target, header_name, named, total_share};
use crate::pattern::{self, is_pattern};
use crate::spec::{Decimal, EndUserSource, Fraction, KeySpec, PolicyError, TeamSpec, TenantSpec};

/// The tenant of everybody under `identity: none`.
const ANONYMOUS: &str = "anonymous";

/// Somebody among whom a limit is shared out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Party {
    pub id: u32,
    pub share: f64,
    pub weight: f64,
}

impl Party {
    pub(super) fn new(key: &str, share: Option<Fraction>, weight: Option<Decimal>) -> Party {
        let share = share.map_or(0.0, |share| share.0);
        let weight = weight.map_or(if share > 0.0 { share * 100.0 } else { 1.0 }, |weight| weight.0.max(1e-3));
        Party { id: pattern::stable_hash(key) as u32, share, weight }
    }
}

#[derive(Debug)]
pub struct Tenant {
    pub name: Arc<str>,
    pub party: Party,
    /// The part of its share that it promised to its teams.
    pub promised: f64,
    pub regions: Option<Vec<String>>,
    /// The tag of the account whose stored state it may refer to freely.
    pub stored_state: Option<u32>,
}

impl Tenant {
    pub fn allows(&self, target: &Target) -> bool {
        let region = target.model.region.as_ref();
        self.regions.as_ref().is_none_or(|regions| region.is_some_and(|region| regions.contains(region)))
    }
}

#[derive(Debug)]
pub struct EndUsers {
    pub by: EndUserSource,
    pub header: String,
    pub template: Arc<Scope>,
}

/// A tenant, team or key, with all that it inherits.
#[derive(Clone, Debug)]
pub struct Caller {
    /// The key of its own scope.
    pub key: Key,
    pub tenant: Arc<Tenant>,
    pub team: Option<(Arc<str>, Party)>,
    pub key_id: Option<Arc<str>>,
    pub class: Arc<Class>,
    /// From the organisation down to its own.
    pub scopes: Vec<Arc<Scope>>,
    pub end_users: Option<Arc<EndUsers>>,
    /// The `profiles` of each level that lists any.
    allowed: Vec<Arc<[String]>>,
}

impl Caller {
    pub fn may_use(&self, profile: &str) -> bool {
        self.allowed.iter().all(|names| names.iter().any(|name| pattern::matches(name, profile)))
    }

    /// Like [`Caller::may_use`], for a name that may itself be a pattern.
    pub(super) fn could_use(&self, profile: &str) -> bool {
        let overlaps =
            |name: &String| pattern::matches(name, profile) || (is_pattern(name) && pattern::matches(profile, name));
        self.allowed.iter().all(|names| names.iter().any(overlaps))
    }

    pub(super) fn priced_scopes(&self) -> impl Iterator<Item = &Arc<Scope>> {
        self.scopes.iter().chain(self.end_users.as_ref().map(|users| &users.template))
    }
}

/// Builds the callers of one policy, top down.
struct Tree<'a, 'b> {
    build: &'a mut Build<'b>,
    classes: &'a [Arc<Class>],
    profiles: &'a Profiles,
    callers: Vec<Arc<Caller>>,
    identities: Identities,
}

impl Build<'_> {
    pub(super) fn callers(
        &mut self,
        classes: &[Arc<Class>],
        profiles: &Profiles,
        accounts: &[Arc<Account>],
    ) -> Result<(Vec<Arc<Caller>>, Identities), PolicyError> {
        let spec = self.spec;
        total_share(&["tenants"], spec.tenants.values().map(|tenant| tenant.share))?;
        let identities = Identities::new(spec)?;
        let organization = self.scope(Level::Organization, &[], &spec.organization.limits, None)?;
        let organization = self.register(organization);
        let mut tree = Tree { build: self, classes, profiles, callers: Vec::new(), identities };

        let default = spec.default_tenant.as_deref().or(tree.identities.is_open().then_some(ANONYMOUS));
        let unwritten = TenantSpec::default();
        let implied = default.filter(|name| *name == ANONYMOUS && !spec.tenants.contains_key(*name));
        let tenants = spec.tenants.iter().map(|(name, tenant)| (name.as_str(), tenant));
        for (name, tenant) in tenants.chain(implied.map(|name| (name, &unwritten))) {
            let caller = tree.tenant(&organization, accounts, name, tenant)?;
            if default == Some(name) {
                tree.identities.default = Some(caller);
            }
        }
        if let (Some(name), None) = (default, &tree.identities.default) {
            let known = spec.tenants.keys().map(String::as_str);
            return Err(PolicyError::unknown(&["default_tenant"], "tenant", name, known));
        }
        Ok((tree.callers, tree.identities))
    }
}

impl Tree<'_, '_> {
    fn tenant(
        &mut self,
        organization: &Arc<Scope>,
        accounts: &[Arc<Account>],
        name: &str,
        spec: &TenantSpec,
    ) -> Result<Arc<Caller>, PolicyError> {
        let path = ["tenants", name];
        let mut scope = self.build.scope(Level::Tenant, &[name], &spec.limits, spec.ramp.as_ref())?;
        scope.promised = total_share(&["tenants", name, "teams"], spec.teams.values().map(|team| team.share))?;
        let stored_state = spec.stored_state.as_ref().map(|wanted| {
            let account = accounts.iter().find(|account| *wanted == format!("{}/{}", account.provider, account.name));
            let message = format!("`{wanted}` is not a provider/account of this policy");
            account.map(|account| account.tag).ok_or(PolicyError::at(&["tenants", name, "stored_state"], message))
        });
        let tenant = Tenant {
            name: name.into(),
            party: Party::new(&scope.key, spec.share, spec.weight),
            promised: scope.promised,
            regions: spec.regions.clone(),
            stored_state: stored_state.transpose()?,
        };
        let mut root = Caller {
            key: organization.key.clone(),
            tenant: Arc::new(tenant),
            team: None,
            key_id: None,
            class: self.class(&path, DEFAULT_CLASS)?,
            scopes: vec![organization.clone()],
            end_users: None,
            allowed: Vec::new(),
        };
        self.restrict(&mut root, &["organization"], self.build.spec.organization.profiles.as_ref())?;
        let caller = self.descend(root, &path, scope, spec.class.as_ref(), spec.profiles.as_ref())?;
        self.identities.add_matches(&path, &caller, &[], &spec.matches)?;
        self.keys(&caller, &path, &[name], &spec.api_keys)?;

        let prefix = format!("{}/", Level::Team.key(&[name]));
        let made = self.build.overrides.teams.range(prefix.clone()..).map_while(|key| key.strip_prefix(&prefix));
        let unwritten = TeamSpec::default();
        let made = made.filter(|team| !spec.teams.contains_key(*team)).map(|team| (team, &unwritten));
        for (team_name, team) in spec.teams.iter().map(|(name, team)| (name.as_str(), team)).chain(made) {
            self.team(&caller, spec, team_name, team)?;
        }
        Ok(caller)
    }

    fn team(&mut self, parent: &Caller, tenant: &TenantSpec, name: &str, spec: &TeamSpec) -> Result<(), PolicyError> {
        let (path, names) = (["tenants", &parent.tenant.name, "teams", name], [&*parent.tenant.name, name]);
        let scope = self.build.scope(Level::Team, &names, &spec.limits, spec.ramp.as_ref())?;
        let mut caller = parent.clone();
        caller.team = Some((name.into(), Party::new(&scope.key, spec.share, spec.weight)));
        if let Some(users) = &spec.end_users {
            let template = Scope { is_template: true, ..self.build.scope(Level::User, &names, &users.limits, None)? };
            caller.end_users = Some(Arc::new(EndUsers {
                by: users.by,
                header: header_name(&path, users.header.as_deref().unwrap_or("x-sluice-user"))?,
                template: self.build.register(template),
            }));
        }
        let caller = self.descend(caller, &path, scope, spec.class.as_ref(), spec.profiles.as_ref())?;
        self.identities.add_matches(&path, &caller, &tenant.matches, &spec.matches)?;
        self.keys(&caller, &path, &names, &spec.api_keys)
    }

    fn keys(
        &mut self,
        parent: &Caller,
        path: &[&str],
        names: &[&str],
        written: &BTreeMap<String, KeySpec>,
    ) -> Result<(), PolicyError> {
        let overrides = &self.build.overrides.keys;
        let prefix = format!("{}/", Level::Key.key(names));
        let made = overrides.range(prefix.clone()..).map_while(|(key, _)| key.strip_prefix(&prefix));
        let unwritten = KeySpec::default();
        let made = made.filter(|name| !name.contains('/') && !written.contains_key(*name));
        let written = written.iter().map(|(name, key)| (name.as_str(), key));
        for (name, spec) in written.chain(made.map(|name| (name, &unwritten))) {
            let path = [path, &["api_keys", name]].concat();
            let scope = self.build.scope(Level::Key, &[names, &[name]].concat(), &spec.limits, spec.ramp.as_ref())?;
            let caller = Caller { key_id: Some(name.into()), ..parent.clone() };
            let caller = self.descend(caller, &path, scope, spec.class.as_ref(), spec.profiles.as_ref())?;
            for digest in overrides.get(&*caller.key).map_or(std::slice::from_ref(&spec.sha256), Vec::as_slice) {
                self.identities.add_key(&path, &caller, digest)?;
            }
        }
        Ok(())
    }

    /// Turns a copy of a caller into its child.
    fn descend(
        &mut self,
        mut caller: Caller,
        path: &[&str],
        scope: Scope,
        class: Option<&String>,
        profiles: Option<&Vec<String>>,
    ) -> Result<Arc<Caller>, PolicyError> {
        named(path)?;
        caller.key = scope.key.clone();
        caller.scopes.push(self.build.register(scope));
        if let Some(class) = class {
            caller.class = self.class(path, class)?;
        }
        self.restrict(&mut caller, path, profiles)?;
        let caller = Arc::new(caller);
        self.callers.push(caller.clone());
        Ok(caller)
    }

    fn class(&self, path: &[&str], name: &str) -> Result<Arc<Class>, PolicyError> {
        self.classes.iter().find(|class| &*class.name == name).cloned().ok_or_else(|| {
            let known = self.classes.iter().map(|class| &*class.name);
            PolicyError::unknown(&[path, &["class"]].concat(), "class", name, known)
        })
    }

    fn restrict(&mut self, caller: &mut Caller, path: &[&str], names: Option<&Vec<String>>) -> Result<(), PolicyError> {
        let Some(names) = names else { return Ok(()) };
        if let Some(name) = names.iter().find(|name| !is_pattern(name) && self.profiles.get(name).is_none()) {
            let known = self.profiles.listed().map(|profile| &*profile.name);
            return Err(PolicyError::unknown(&[path, &["profiles"]].concat(), "profile or model", name, known));
        }
        self.identities.listed_profiles.extend(names.iter().cloned());
        caller.allowed.push(names.as_slice().into());
        Ok(())
    }
}
