//! What a request presents of who it is, on either wiring.

use std::cell::OnceCell;

use serde_json::Value;
use sluice_dialects::{Header, query_key};
use sluice_governor::Policy;
use sluice_governor::policy::Credentials;
use sluice_governor::wiring::{
    HOP, HOP_CLAIMS_HEADER, HOP_ID_HEADER, HOP_PREFIX, HOP_PRINCIPAL_HEADER, PRINCIPAL_SEPARATOR,
};

use crate::headers::{self, Headers};
use crate::host;

const KEY_HEADERS: [&str; 3] = ["x-api-key", "api-key", "x-goog-api-key"];

pub struct Presented<'a> {
    headers: &'a [Header<'a>],
    key_in_query: Option<String>,
    jwt_metadata: &'a str,
    is_stamped: OnceCell<bool>,
}

/// Anybody can send the hop's headers, but only the outer hop connects to this listener.
pub fn is_inner_hop() -> bool {
    let address = host::text_property(&["destination", "address"]).unwrap_or_default();
    address.strip_prefix("envoy://").and_then(|rest| rest.split('/').next()) == Some(HOP)
}

fn json_as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => value.as_f64().map(|number| number.to_string()),
    }
}

/// Envoy gives a property without its type: a flag as one byte, a number as a double, and a list or object as pairs.
fn property_as_text(bytes: &[u8]) -> Option<String> {
    match (bytes, str::from_utf8(bytes)) {
        ([flag @ (0 | 1)], _) => Some((*flag == 1).to_string()),
        (_, Ok(text)) if !text.contains('\0') => Some(text.into()),
        _ => Some(f64::from_le_bytes(bytes.try_into().ok()?).to_string()),
    }
}

impl<'a> Presented<'a> {
    pub fn new(policy: &'a Policy, headers: &'a [Header<'a>], path: &str) -> Presented<'a> {
        let jwt_metadata = &policy.identities.jwt_metadata;
        Presented { headers, key_in_query: query_key(path), jwt_metadata, is_stamped: OnceCell::new() }
    }

    fn is_stamped(&self) -> bool {
        *self.is_stamped.get_or_init(|| headers::find(self.headers, HOP_ID_HEADER).is_some() && is_inner_hop())
    }

    fn stamped(&self, name: &str) -> Option<&'a str> {
        headers::text(self.headers, name)?.strip_prefix(HOP_PREFIX)
    }

    fn stamped_claim(&self, path: &[&str]) -> Option<Vec<String>> {
        let claims: Value = serde_json::from_str(self.stamped(HOP_CLAIMS_HEADER)?).ok()?;
        let claim = path.iter().try_fold(&claims, |object, name| object.get(name))?;
        let values = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
        Some(values.iter().filter_map(json_as_text).collect())
    }

    fn own_claim(&self, path: &[&str]) -> Option<Vec<String>> {
        let claims = ["metadata", "filter_metadata", "envoy.filters.http.jwt_authn", self.jwt_metadata];
        let claim = Headers(host::property(&[&claims, path].concat())?);
        // The pairs of a list have no values.
        let items = claim.list().into_iter().filter(|(_, value)| value.is_empty()).map(|(item, _)| item);
        Some(property_as_text(&claim.0).into_iter().chain(items.filter_map(property_as_text)).collect())
    }
}

impl Credentials for Presented<'_> {
    fn api_keys(&self) -> impl Iterator<Item = &[u8]> {
        let scheme_and_token = headers::find(self.headers, "authorization").and_then(|it| it.split_at_checked(7));
        let bearer = scheme_and_token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer ")).map(|it| it.1);
        let others = KEY_HEADERS.iter().filter_map(|name| headers::find(self.headers, name));
        let all = bearer.into_iter().chain(others).chain(self.key_in_query.as_ref().map(String::as_bytes));
        all.map(<[u8]>::trim_ascii)
    }

    fn header(&self, name: &str) -> Option<&str> {
        // With two values, one may be the caller's own.
        let mut values = self.headers.iter().filter(|(known, _)| *known == name.as_bytes());
        values.next().filter(|_| values.next().is_none()).and_then(|(_, value)| str::from_utf8(value).ok())
    }

    fn claim(&self, name: &str) -> Vec<String> {
        let at = |path: &[&str]| if self.is_stamped() { self.stamped_claim(path) } else { self.own_claim(path) };
        // A claim's own name may hold dots, as a URL does.
        at(&[name]).or_else(|| at(&name.split('.').collect::<Vec<_>>())).unwrap_or_default()
    }

    fn principal(&self) -> Option<String> {
        if !self.is_stamped() {
            let names = ["uri_san_peer_certificate", "dns_san_peer_certificate", "subject_peer_certificate"];
            return names.iter().find_map(|name| host::text_property(&["connection", name]));
        }
        let mut parts = self.stamped(HOP_PRINCIPAL_HEADER)?.splitn(3, PRINCIPAL_SEPARATOR);
        let first_name = parts.by_ref().take(2).filter_map(|names| names.split(',').next()).find(|it| !it.is_empty());
        first_name.or_else(|| parts.next().filter(|subject| !subject.is_empty())).map(String::from)
    }
}
