//! Provider accounts, with their kind's row under the policy's overrides.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Build, Level, Scope, header_name, named};
use crate::kinds::Counting;
use crate::spec::{AccountSpec, LimitsSpec, PolicyError, PriceSpec, ProviderSpec, TenantSpec};
use crate::{Api, Kind, Usage, pattern};

#[derive(Debug)]
pub struct Account {
    /// Its place in [`super::Policy::accounts`].
    pub index: usize,
    pub provider: Arc<str>,
    pub name: Arc<str>,
    /// Stands for `provider/name` in signed ids, the same on every proxy.
    pub tag: u32,
    pub kind: Kind,
    pub endpoint: Endpoint,
    /// Names of environment variables.
    pub keys: Vec<Arc<str>>,
    /// The policy's choice of header for the key. Without one, the kind and the API decide.
    pub credential_header: Option<String>,
    pub apis: Vec<Api>,
    pub stream_usage: bool,
    pub counting: Counting,
    pub labels: BTreeMap<String, String>,
    pub scope: Arc<Scope>,
}

/// Where an account's requests go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub tls: bool,
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
    pub authority: String,
    /// Empty, or with a leading and no trailing slash.
    pub base_path: String,
    pub cluster: String,
    /// Whether Sluice generates the cluster, or the policy names an existing one.
    pub generated: bool,
    pub ca_file: Option<String>,
}

/// Billionths of a US dollar per token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    input: f64,
    output: f64,
    cache_read: f64,
    cache_write: f64,
}

impl Price {
    pub fn of(&self, usage: &Usage) -> u64 {
        let fresh = usage.input.saturating_sub(usage.cache_read.saturating_add(usage.cache_write));
        let parts = [
            (fresh, self.input),
            (usage.cache_read, self.cache_read),
            (usage.cache_write, self.cache_write),
            (usage.output, self.output),
        ];
        parts.iter().map(|(tokens, price)| *tokens as f64 * price).sum::<f64>().round() as u64
    }
}

impl From<&PriceSpec> for Price {
    fn from(usd_per_million: &PriceSpec) -> Price {
        let input = usd_per_million.input;
        Price {
            input: input.0 * 1e3,
            output: usd_per_million.output.map_or(0.0, |price| price.0 * 1e3),
            cache_read: usd_per_million.cache_read.unwrap_or(input).0 * 1e3,
            cache_write: usd_per_million.cache_write.unwrap_or(input).0 * 1e3,
        }
    }
}

impl Account {
    /// The header that carries the key. The OpenAI-style APIs of Anthropic and Gemini take a bearer token.
    pub fn credential_header(&self, api: Api) -> &str {
        match (&self.credential_header, self.kind, api) {
            (Some(header), ..) => header,
            (None, Kind::Anthropic | Kind::Gemini, Api::Chat | Api::Embeddings) => "authorization",
            (None, kind, _) => kind.row().credential_header,
        }
    }
}

impl Endpoint {
    fn parse(url: &str) -> Option<Endpoint> {
        let url: http::Uri = url.trim().parse().ok()?;
        let tls = match url.scheme_str()? {
            "https" => true,
            "http" => false,
            _ => return None,
        };
        let authority = url.authority().filter(|authority| !authority.as_str().contains('@'))?;
        let written_port = authority.as_str().len() > authority.host().len();
        let port = if written_port {
            authority.port_u16()?
        } else if tls {
            443
        } else {
            80
        };
        let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        (url.query().is_none() && !host.is_empty()).then(|| Endpoint {
            tls,
            cluster: format!("sluice_{}_{}_{port}", if tls { "https" } else { "http" }, host.replace(':', "-")),
            host,
            port,
            authority: authority.to_string(),
            base_path: url.path().trim_end_matches('/').into(),
            generated: true,
            ca_file: None,
        })
    }
}

impl Build<'_> {
    pub(super) fn accounts(&mut self) -> Result<Vec<Arc<Account>>, PolicyError> {
        if self.spec.providers.is_empty() {
            let message = "no provider is listed: add one, like `providers: {openai: {keys: [OPENAI_API_KEY]}}`";
            return Err(PolicyError::at(&["providers"], message));
        }
        let mut accounts = Vec::new();
        for (provider_name, provider) in &self.spec.providers {
            let path = ["providers", provider_name];
            named(&path)?;
            if !(provider.keys.is_empty() && provider.models.is_empty() && provider.limits.is_none()) {
                let message = "with `accounts`, move `keys`, `limits` and `models` into an account";
                return Err(PolicyError::at(&path, message));
            }
            for (name, account) in &provider.accounts {
                accounts.push(Arc::new(self.account(accounts.len(), (provider_name, provider), (name, account))?));
            }
        }
        Ok(accounts)
    }

    fn account(
        &mut self,
        index: usize,
        (provider_name, provider): (&str, &ProviderSpec),
        (name, account): (&str, &AccountSpec),
    ) -> Result<Account, PolicyError> {
        let path = ["providers", provider_name, "accounts", name];
        named(&path)?;
        let kind = provider.kind_or(provider_name).ok_or_else(|| {
            let kinds = Kind::ALL.map(Kind::name).join(", ");
            PolicyError::at(&["providers", provider_name], format!("add `kind`, one of: {kinds}"))
        })?;
        let row = kind.row();
        if account.keys.is_empty() && row.needs_key && account.credential.is_none() {
            return Err(PolicyError::at(&path, "add `keys: [NAME_OF_VARIABLE]`, or `credential: envoy`"));
        }
        if !account.keys.is_empty() && account.credential.is_some() {
            return Err(PolicyError::at(&path, "give `keys` or `credential: envoy`, not both"));
        }

        let url_path = if account.url.is_some() { &path[..] } else { &["providers", provider_name] };
        let url = account.url.as_deref().or(provider.url.as_deref()).or(row.url);
        let mut endpoint = url.and_then(Endpoint::parse).ok_or_else(|| {
            let message = "give a base URL such as https://host/v1, with no user name and no query";
            PolicyError::at(&[url_path, &["url"]].concat(), message)
        })?;
        if let Some(cluster) = account.cluster.as_ref().or(provider.cluster.as_ref()) {
            (endpoint.cluster, endpoint.generated) = (cluster.clone(), false);
        } else if let Some(file) = &provider.ca_file {
            endpoint.cluster = format!("{}_{:08x}", endpoint.cluster, pattern::stable_hash(file) as u32);
            endpoint.ca_file = Some(file.clone());
        }

        let limits = account.limits.limits_over(&provider_day(provider, kind));
        let mut scope = self.scope(Level::Account, &[provider_name, name], &limits, account.ramp.as_ref())?;
        let regions: Vec<_> = account.models.values().filter_map(|model| model.region.as_ref()).collect();
        self.promise(&mut scope, |tenant| {
            may_be_in(tenant, account.region.as_ref()) || regions.iter().any(|region| may_be_in(tenant, Some(region)))
        });
        let header_path = ["providers", provider_name, "credential_header"];
        let counts = &provider.counts;
        Ok(Account {
            index,
            provider: provider_name.into(),
            name: name.into(),
            tag: pattern::stable_hash(&format!("{provider_name}/{name}")) as u32,
            kind,
            endpoint,
            keys: account.keys.iter().map(|name| name.0.as_str().into()).collect(),
            credential_header: provider.credential_header.as_ref().map(|h| header_name(&header_path, h)).transpose()?,
            apis: provider.apis.clone().unwrap_or_else(|| row.apis.to_vec()),
            stream_usage: provider.stream_usage.unwrap_or(row.stream_usage),
            counting: Counting {
                input: counts.input.unwrap_or(row.counting.input),
                output: counts.output.unwrap_or(row.counting.output),
                cache_reads: counts.cache_reads.unwrap_or(row.counting.cache_reads),
                output_multiplier: counts.output_multiplier.map_or(row.counting.output_multiplier, |factor| factor.0),
                assumed_cap: counts.assumed_cap.map(|cap| cap.0).or(row.counting.assumed_cap),
                ..row.counting
            },
            labels: account.scope.clone(),
            scope: self.register(scope),
        })
    }

    /// Notes how much of a provider's scope is promised to those who may use it.
    pub(super) fn promise(&self, scope: &mut Scope, may_use: impl Fn(&TenantSpec) -> bool) {
        let tenants = self.spec.tenants.values();
        scope.promised = tenants.filter_map(|tenant| tenant.share.filter(|_| may_use(tenant))).map(|part| part.0).sum();
        scope.promised_to_classes = self.spec.classes.values().filter_map(|class| class.share).map(|part| part.0).sum();
    }
}

/// Limits that say only when the provider's day ends.
pub(super) fn provider_day(provider: &ProviderSpec, kind: Kind) -> LimitsSpec {
    LimitsSpec { day: provider.day.clone().or_else(|| Some(kind.row().day.into())), ..LimitsSpec::default() }
}

pub(super) fn may_be_in(tenant: &TenantSpec, region: Option<&String>) -> bool {
    tenant.regions.as_ref().is_none_or(|regions| region.is_some_and(|region| regions.contains(region)))
}
