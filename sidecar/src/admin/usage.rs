//! Usage, summed over any choice of labels.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use foldhash::HashMap;
use serde_json::{Value, json};
use sluice_governor::usage::{Labels, Totals};
use sluice_governor::{Cause, Decision, Time};

use super::auth::Actor;
use super::problem::{Params, Problem, word};
use super::range::{MAX_ROWS, Resolution, Stretch, too_many_rows};
use super::{Admin, export};

/// A label's name, whether a partner may see it, and its value in a row.
struct Label(&'static str, bool, fn(&Labels) -> Option<&str>);

const LABELS: [Label; 14] = [
    Label("tenant", true, |it| Some(&it.tenant)),
    Label("team", true, |it| it.team.as_deref()),
    Label("key_id", true, |it| it.key_id.as_deref()),
    Label("class", true, |it| Some(&it.class)),
    Label("profile", true, |it| Some(&it.profile)),
    Label("decision", true, |it| Some(it.decision.name())),
    Label("shadow", true, |it| Some(if it.shadow { "true" } else { "false" })),
    Label("provider", false, |it| it.provider.as_deref()),
    Label("account", false, |it| it.account.as_deref()),
    Label("model", false, |it| it.model.as_deref()),
    Label("standing", false, |it| Some(it.standing.name())),
    Label("limiter", false, |it| it.limiter.as_deref()),
    Label("scope", false, |it| it.scope.as_deref()),
    Label("cause", false, |it| it.cause.map(Cause::name)),
];

#[derive(Clone, Copy, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
    Csv,
}

/// One row of a reply.
#[derive(Default)]
pub struct Sum {
    /// Its `requests` leaves out attempts that another followed.
    pub totals: Totals,
    pub decisions: BTreeMap<&'static str, u64>,
    /// The attempts that a provider refused for a limit.
    pub provider_rate_limited: u64,
    /// The start of the last step with any traffic.
    pub last_at: Time,
}

impl Sum {
    fn add(&mut self, at: Time, labels: &Labels, totals: &Totals) {
        let requests = if labels.decision == Decision::FailedOver { 0 } else { totals.requests };
        self.totals.add(&Totals { requests, ..*totals });
        *self.decisions.entry(labels.decision.name()).or_default() += totals.requests;
        let is_providers = matches!(labels.decision, Decision::FailedOver | Decision::AdmittedThenProviderRejected);
        if is_providers && matches!(labels.cause, Some(Cause::MinuteLimit | Cause::DailyLimit)) {
            self.provider_rate_limited += totals.requests;
        }
        self.last_at = self.last_at.max(at);
    }
}

pub struct Row {
    pub time: Option<Time>,
    pub labels: Vec<Option<Arc<str>>>,
    pub sum: Sum,
}

/// Which rows count, and which of them are added together.
struct Grouping {
    by_time: bool,
    by: Vec<&'static Label>,
    filters: Vec<(&'static Label, Vec<String>)>,
}

impl Grouping {
    fn take(params: &mut Params, actor: &Actor) -> Result<Grouping, Problem> {
        let visible = || LABELS.iter().filter(|Label(_, is_own, _)| *is_own || !actor.is_partner());
        let mut grouping = Grouping { by_time: false, by: Vec::new(), filters: Vec::new() };
        for name in params.take_all("by").iter().flat_map(|names| names.split(',')).filter(|name| !name.is_empty()) {
            match visible().find(|label| label.0 == name) {
                Some(_) if grouping.by.iter().any(|label| label.0 == name) => {}
                Some(label) => grouping.by.push(label),
                None if name == "time" => grouping.by_time = true,
                None => {
                    let known = visible().map(|label| label.0).collect::<Vec<_>>().join(", ");
                    return Err(Problem::invalid(format!("cannot group by `{name}`: choose from time, {known}")));
                }
            }
        }
        grouping.filters.extend(actor.tenant.clone().map(|tenant| (&LABELS[0], vec![tenant])));
        let asked = visible().map(|label| (label, params.take_all(label.0)));
        grouping.filters.extend(asked.filter(|(_, values)| !values.is_empty()));
        Ok(grouping)
    }

    /// The values that name a row's group, if it passes the filters.
    fn group_of(&self, labels: &Labels) -> Option<Vec<Option<Arc<str>>>> {
        let passes = |(label, wanted): &(&Label, Vec<String>)| {
            let value = label.2(labels).unwrap_or_default();
            wanted.iter().any(|wanted| wanted == value)
        };
        self.filters.iter().all(passes).then(|| self.by.iter().map(|label| label.2(labels).map(Arc::from)).collect())
    }
}

pub async fn query(
    State(admin): State<Admin>,
    Extension(actor): Extension<Actor>,
    mut params: Params,
) -> Result<Response, Problem> {
    let stretch = Stretch::take(&mut params, admin.handle.now())?;
    let (grouping, format) = (Grouping::take(&mut params, &actor)?, params.take("format", word)?);
    params.finish()?;

    let _turn = admin.turn_to_scan().await?;
    let rows = sum_up(&admin, &stretch, &grouping).await?;
    let names: Vec<&str> = grouping.by.iter().map(|label| label.0).collect();
    // A large reply takes a while to write, and this thread may be wanted for a proxy's report.
    let write = tokio::task::spawn_blocking(move || match format.unwrap_or(Format::Json) {
        Format::Csv => export::csv(grouping.by_time, &names, &rows).map_err(Problem::internal),
        Format::Json => Ok(Json(stretch.reply(rows.iter().map(|row| to_json(&names, row)).collect())).into_response()),
    });
    write.await.map_err(Problem::internal)?
}

async fn sum_up(admin: &Admin, stretch: &Stretch, grouping: &Grouping) -> Result<Vec<Row>, Problem> {
    let mut sums: HashMap<_, Sum> = HashMap::default();
    let visit = |at: Time, labels: &Labels, totals: &Totals| {
        if let Some(group) = grouping.group_of(labels).filter(|_| sums.len() <= MAX_ROWS) {
            sums.entry((grouping.by_time.then_some(at), group)).or_default().add(at, labels, totals);
        }
    };
    match stretch.resolution {
        Resolution::Stored(step) => admin.handle.usage(step, stretch.times.clone(), visit).await?,
        Resolution::Live => {
            let recent = admin.seen.usage.lock().within(&stretch.times);
            recent.visit(visit);
        }
    }
    if sums.len() > MAX_ROWS {
        return Err(too_many_rows());
    }
    let mut rows: Vec<Row> = sums.into_iter().map(|((time, labels), sum)| Row { time, labels, sum }).collect();
    rows.sort_unstable_by(|a, b| (a.time, &a.labels).cmp(&(b.time, &b.labels)));
    Ok(rows)
}

fn to_json(names: &[&str], Row { time, labels, sum }: &Row) -> Value {
    let mut row = json!(sum.totals);
    names.iter().zip(labels).for_each(|(name, value)| row[name] = json!(value));
    time.iter().for_each(|time| row["time"] = json!(time));
    row["decisions"] = json!(sum.decisions);
    row["provider_rate_limited"] = json!(sum.provider_rate_limited);
    row["last_at"] = json!(sum.last_at);
    row
}
