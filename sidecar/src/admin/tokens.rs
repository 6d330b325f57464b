//! Tokens for partners and viewers. Each is one document, `token/NAME`.

use axum::extract::State;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sluice_governor::Time;
use sluice_governor::policy::{Level, check_name};
use subtle::ConstantTimeEq;

use super::auth::{Actor, Role};
use super::problem::{Body, Problem, Reply};
use super::{Admin, secret};
use crate::Settings;

const PREFIX: &str = "token/";
const MAX_TOKENS: usize = 2000;

#[derive(Serialize, Deserialize)]
struct Stored {
    role: Role,
    tenant: Option<String>,
    sha256: String,
    created_at: Time,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    name: String,
    role: Role,
    tenant: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Named {
    name: String,
}

fn stored(settings: &Settings) -> impl Iterator<Item = (&str, Stored)> {
    let documents = settings.documents.iter();
    documents.filter_map(|(name, document)| Some((name.strip_prefix(PREFIX)?, Stored::deserialize(document).ok()?)))
}

pub fn holder(settings: &Settings, presented: &str) -> Option<Actor> {
    let digest = secret::digest(presented);
    let (name, token) = stored(settings).find(|(_, token)| token.sha256.as_bytes().ct_eq(digest.as_bytes()).into())?;
    Some(Actor { role: token.role, name: format!("{PREFIX}{name}"), tenant: token.tenant })
}

pub async fn list(State(admin): State<Admin>) -> Reply {
    let settings = admin.handle.settings()?;
    let tokens = stored(&settings)
        .map(|(name, it)| json!({"name": name, "role": it.role, "tenant": it.tenant, "created_at": it.created_at}));
    Ok(Json(json!({"tokens": tokens.collect::<Vec<_>>()})))
}

pub async fn create(
    State(admin): State<Admin>,
    Extension(actor): Extension<Actor>,
    Body(new): Body<NewToken>,
) -> Reply {
    check_name(&new.name).map_err(Problem::invalid)?;
    if !matches!((new.role, &new.tenant), (Role::Partner, Some(_)) | (Role::Viewer, None)) {
        return Err(Problem::invalid("give the role `partner` with a `tenant`, or `viewer` without one"));
    }
    let subject = format!("{PREFIX}{}", new.name);
    let secret = secret::random("sluice-token-").map_err(Problem::internal)?;
    let change = admin.change(&actor, "tokens.create", &subject, json!(new), |edit| {
        new.tenant.iter().try_for_each(|tenant| edit.scope(&Level::Tenant.key(&[tenant])).map(drop))?;
        if stored(edit.settings).count() >= MAX_TOKENS {
            return Err(Problem::conflict(format!("there are {MAX_TOKENS} tokens already: revoke one first")));
        }
        let token =
            Stored { role: new.role, tenant: new.tenant, sha256: secret::digest(&secret), created_at: edit.now };
        match edit.settings.documents.insert(subject.clone(), json!(token)) {
            Some(_) => Err(Problem::conflict(format!("`{subject}` exists: revoke it first"))),
            None => Ok(Some(secret)),
        }
    });
    change.await
}

pub async fn revoke(State(admin): State<Admin>, Extension(actor): Extension<Actor>, Body(token): Body<Named>) -> Reply {
    let subject = format!("{PREFIX}{}", token.name);
    let missing = || Problem::not_found(format!("there is no `{subject}`"));
    let change = admin.change(&actor, "tokens.revoke", &subject, json!({}), |edit| {
        edit.settings.documents.remove(&subject).map(|_| None).ok_or_else(missing)
    });
    change.await
}
