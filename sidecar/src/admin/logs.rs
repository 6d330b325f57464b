//! The two logs: why requests were refused, and who changed what.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use serde_json::json;
use sluice_governor::usage::Labels;

use super::Admin;
use super::auth::Actor;
use super::problem::{Params, Problem, Reply};
use crate::{AuditEntry, StoredNote};

const USUAL_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;
/// How many of the latest entries are searched for those of one tenant.
const SEARCHED: usize = 5000;

fn page_length(params: &mut Params) -> Result<usize, Problem> {
    let within = |text: &str| text.parse().ok().filter(|length| (1..=MAX_PAGE).contains(length));
    let length = params.take("limit", |text| within(text).ok_or(format!("give a number from 1 to {MAX_PAGE}")))?;
    Ok(length.unwrap_or(USUAL_PAGE))
}

pub async fn refusals(State(admin): State<Admin>, Extension(actor): Extension<Actor>, mut params: Params) -> Reply {
    let (trace_id, tenant) = (params.take_all("trace_id").pop(), params.take_all("tenant").pop());
    let length = page_length(&mut params)?;
    params.finish()?;
    let _turn = admin.turn_to_scan().await?;
    let mut notes = match &trace_id {
        Some(id) => admin.handle.notes_of(id).await?,
        None if tenant.is_some() || actor.is_partner() => admin.handle.recent_notes(SEARCHED).await?,
        None => admin.handle.recent_notes(length).await?,
    };
    notes.retain(|StoredNote { note, .. }| {
        actor.sees_tenant(&note.labels.tenant) && tenant.as_deref().is_none_or(|it| it == &*note.labels.tenant)
    });
    notes.truncate(length);
    if actor.is_partner() {
        notes.iter_mut().for_each(|stored| narrow(stored, &actor));
    }
    Ok(Json(json!({"refusals": notes})))
}

/// Leaves out all that lies beyond a partner's tenant. The message goes too: it can name a provider.
fn narrow(StoredNote { note, .. }: &mut StoredNote, partner: &Actor) {
    let own = note.labels.scope.take().filter(|scope| partner.sees(scope));
    let limiter: Option<Arc<str>> = note.labels.limiter.take().filter(|_| own.is_some());
    note.message = match (&own, &limiter) {
        (Some(scope), Some(limiter)) => format!("Refused at {scope}: {limiter}."),
        _ => "Refused for a reason outside this tenant.".into(),
    };
    let (provider, account, model, cause, standing) = Default::default();
    note.labels = Labels { provider, account, model, cause, standing, limiter, scope: own, ..note.labels.clone() };
}

pub async fn audit(State(admin): State<Admin>, Extension(actor): Extension<Actor>, mut params: Params) -> Reply {
    let (before, length) = (params.take("before", str::parse)?, page_length(&mut params)?);
    params.finish()?;
    let _turn = admin.turn_to_scan().await?;
    let read = if actor.is_partner() { SEARCHED } else { length };
    let mut entries = admin.handle.audit(before, read).await?;
    let oldest_read = entries.last().map(|entry| entry.id).filter(|_| entries.len() == read);
    let is_own = |entry: &AuditEntry| entry.action.actor == actor.name && actor.sees(&entry.action.subject);
    entries.retain(|entry| !actor.is_partner() || is_own(entry));
    entries.truncate(length);
    let next = if entries.len() == length { entries.last().map(|entry| entry.id) } else { oldest_read };
    Ok(Json(json!({"entries": entries, "next": next.filter(|id| *id > 1)})))
}
