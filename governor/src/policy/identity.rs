//! From what a request presents to who is calling.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use super::{Caller, header_name};
use crate::pattern;
use crate::spec::{IdentityMethod, MatchSpec, PolicyError, Spec, TextOr};

/// What a request presents. Each part is read only if the policy asks for it.
pub trait Credentials {
    fn api_keys(&self) -> impl Iterator<Item = &[u8]>;
    fn header(&self, name: &str) -> Option<&str>;
    /// The values of a verified claim: several if it is a list.
    fn claim(&self, name: &str) -> Vec<String>;
    fn principal(&self) -> Option<String>;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Field {
    Principal,
    Claim(String),
    Header(String),
}

impl Field {
    fn method(&self) -> IdentityMethod {
        match self {
            Field::Principal => IdentityMethod::Principal,
            Field::Claim(_) => IdentityMethod::Jwt,
            Field::Header(_) => IdentityMethod::Header,
        }
    }

    fn values(&self, credentials: &impl Credentials) -> Vec<String> {
        match self {
            Field::Principal => credentials.principal().into_iter().collect(),
            Field::Claim(name) => credentials.claim(name),
            Field::Header(name) => credentials.header(name).map(String::from).into_iter().collect(),
        }
    }
}

type Conditions = Vec<(Field, String)>;

#[derive(Debug)]
struct Rule {
    conditions: Conditions,
    /// For a team: one of its tenant's matches must hold as well, if it has any.
    within: Vec<Conditions>,
    caller: Arc<Caller>,
}

impl Rule {
    fn holds(&self, credentials: &impl Credentials) -> bool {
        let all_hold = |conditions: &Conditions| {
            let fits = |field: &Field, wanted| field.values(credentials).iter().any(|it| pattern::matches(wanted, it));
            conditions.iter().all(|(field, wanted)| fits(field, wanted))
        };
        all_hold(&self.conditions) && (self.within.is_empty() || self.within.iter().any(all_hold))
    }

    /// A team before its tenant, then the rule that spells out more.
    fn specificity(&self) -> (bool, usize) {
        let spelled = self.conditions.iter().flat_map(|(_, wanted)| wanted.split('*')).map(str::len).sum();
        (self.caller.team.is_some(), spelled)
    }
}

/// The rules of one field, by the text before their first `*`, so that a lookup does not grow with their number.
#[derive(Debug, Default)]
struct Index {
    by_prefix: HashMap<String, Vec<Rule>>,
    prefix_lengths: BTreeSet<usize>,
}

#[derive(Debug)]
pub struct Identities {
    pub methods: Vec<IdentityMethod>,
    /// Where `jwt_authn` leaves verified claims.
    pub jwt_metadata: String,
    pub(super) default: Option<Arc<Caller>>,
    /// Every name in any level's `profiles`.
    pub(super) listed_profiles: Vec<String>,
    default_header: String,
    keys: HashMap<[u8; 32], Arc<Caller>>,
    rules: BTreeMap<Field, Index>,
}

impl Identities {
    pub fn identify(&self, credentials: &impl Credentials) -> Option<&Arc<Caller>> {
        let by_method = |method: &IdentityMethod| match method {
            IdentityMethod::ApiKey => credentials.api_keys().find_map(|key| self.keys.get(&Sha256::digest(key)[..])),
            IdentityMethod::None => self.default.as_ref(),
            _ => self.best_rule(*method, credentials).map(|rule| &rule.caller),
        };
        self.methods.iter().find_map(by_method).or(self.default.as_ref())
    }

    fn best_rule(&self, method: IdentityMethod, credentials: &impl Credentials) -> Option<&Rule> {
        let mut candidates = SmallVec::<&Rule, 4>::new();
        for (field, index) in self.rules.iter().filter(|(field, _)| field.method() == method) {
            for value in field.values(credentials) {
                let prefixes = index.prefix_lengths.iter().filter_map(|length| value.get(..*length));
                candidates.extend(prefixes.filter_map(|prefix| index.by_prefix.get(prefix)).flatten());
            }
        }
        candidates.into_iter().filter(|rule| rule.holds(credentials)).max_by_key(|rule| rule.specificity())
    }

    pub(super) fn new(spec: &Spec) -> Result<Identities, PolicyError> {
        let methods = if spec.identity.is_empty() { vec![IdentityMethod::ApiKey] } else { spec.identity.to_vec() };
        if spec.tenants.is_empty() && !methods.contains(&IdentityMethod::None) {
            let message = "nobody may call: add `tenants`, or `identity: none` to let everybody who can connect spend \
                           the provider keys";
            return Err(PolicyError::at(&["identity"], message));
        }
        if methods.iter().rev().skip(1).any(|method| *method == IdentityMethod::None) {
            return Err(PolicyError::at(&["identity"], "`none` lets everybody in, so it must come last"));
        }
        let header = spec.identity_header.as_deref().unwrap_or("x-sluice-tenant");
        Ok(Identities {
            methods,
            jwt_metadata: header_name(&["jwt_metadata"], spec.jwt_metadata.as_deref().unwrap_or("sluice"))
                .map(|lowercase| spec.jwt_metadata.clone().unwrap_or(lowercase))?,
            default: None,
            listed_profiles: Vec::new(),
            default_header: header_name(&["identity_header"], header)?,
            keys: HashMap::default(),
            rules: BTreeMap::new(),
        })
    }

    /// Whether everybody may call.
    pub fn is_open(&self) -> bool {
        self.methods.contains(&IdentityMethod::None)
    }

    pub(super) fn add_key(&mut self, path: &[&str], caller: &Arc<Caller>, sha256: &str) -> Result<(), PolicyError> {
        let error = |message: String| PolicyError::at(&[path, &["sha256"]].concat(), message);
        let mut digest = [0; 32];
        hex::decode_to_slice(sha256.trim(), &mut digest)
            .map_err(|_| error("give the 64 hex digits that `sluice key new` prints, never the key itself".into()))?;
        match self.keys.insert(digest, caller.clone()) {
            Some(other) => Err(error(format!("{} has the same key; make another with `sluice key new`", other.key))),
            None => Ok(()),
        }
    }

    pub(super) fn add_matches(
        &mut self,
        path: &[&str],
        caller: &Arc<Caller>,
        parents: &[MatchSpec],
        matches: &[MatchSpec],
    ) -> Result<(), PolicyError> {
        let path = [path, &["match"]].concat();
        let within = parents.iter().map(|parent| self.conditions(&path, parent)).collect::<Result<Vec<_>, _>>()?;
        for spec in matches {
            let conditions = self.conditions(&path, spec)?;
            let literal = |wanted: &str| wanted.split('*').next().unwrap_or_default().to_string();
            let Some((field, wanted)) = conditions.iter().max_by_key(|(_, wanted)| literal(wanted).len()) else {
                return Err(PolicyError::at(&path, "give a `principal`, `claims` or `header` to match"));
            };
            let (index, prefix) = (self.rules.entry(field.clone()).or_default(), literal(wanted));
            index.prefix_lengths.insert(prefix.len());
            let rules = index.by_prefix.entry(prefix).or_default();
            let is_twin = |rule: &&Rule| rule.conditions == conditions && rule.within == within;
            if let Some(twin) = rules.iter().find(is_twin) {
                return Err(PolicyError::at(
                    &path,
                    format!("{} has the same match; make them differ", twin.caller.key),
                ));
            }
            rules.push(Rule { conditions, within: within.clone(), caller: caller.clone() });
        }
        Ok(())
    }

    fn conditions(&self, path: &[&str], spec: &MatchSpec) -> Result<Conditions, PolicyError> {
        let mut conditions: Conditions = spec.principal.iter().map(|it| (Field::Principal, it.clone())).collect();
        conditions.extend(spec.claims.iter().map(|(name, wanted)| (Field::Claim(name.clone()), wanted.clone())));
        match &spec.header {
            Some(TextOr::Text(wanted)) => conditions.push((Field::Header(self.default_header.clone()), wanted.clone())),
            Some(TextOr::Full(headers)) => {
                for (name, wanted) in headers {
                    conditions.push((Field::Header(header_name(path, name)?), wanted.clone()));
                }
            }
            None => {}
        }
        match conditions.iter().map(|(field, _)| field.method()).find(|method| !self.methods.contains(method)) {
            Some(method) => {
                let method = format!("{method:?}").to_lowercase();
                Err(PolicyError::at(path, format!("this can never match: add `{method}` to `identity`")))
            }
            None => Ok(conditions),
        }
    }
}
