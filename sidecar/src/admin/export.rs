//! Usage as CSV.

use anyhow::Result;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use sluice_governor::Decision;

use super::usage::{Row, Sum};

const REFUSALS: [Decision; 4] =
    [Decision::RejectedLocally, Decision::QueueTimeout, Decision::Paused, Decision::TooLarge];

type Column = (&'static str, fn(&Sum) -> String);

const COLUMNS: [Column; 9] = [
    ("requests", |sum| sum.totals.requests.to_string()),
    ("refused", |sum| REFUSALS.iter().filter_map(|it| sum.decisions.get(it.name())).sum::<u64>().to_string()),
    ("provider_rate_limited", |sum| sum.provider_rate_limited.to_string()),
    ("input_tokens", |sum| sum.totals.input_tokens.to_string()),
    ("output_tokens", |sum| sum.totals.output_tokens.to_string()),
    ("cache_read_tokens", |sum| sum.totals.cache_read_tokens.to_string()),
    ("cache_write_tokens", |sum| sum.totals.cache_write_tokens.to_string()),
    ("wait_ms", |sum| sum.totals.wait_ms.to_string()),
    ("usd", |sum| format!("{}.{:09}", sum.totals.nano_usd / 1_000_000_000, sum.totals.nano_usd % 1_000_000_000)),
];

pub fn csv(by_time: bool, names: &[&str], rows: &[Row]) -> Result<Response> {
    // All text is quoted, so a spreadsheet that splits at semicolons cannot find a formula inside a name.
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    let headings = by_time.then_some("time").into_iter().chain(names.iter().copied());
    writer.write_record(headings.chain(COLUMNS.map(|(name, _)| name)))?;
    for Row { time, labels, sum } in rows {
        let time = time.map(|time| jiff::Timestamp::from_millisecond(time.0 as i64)).transpose()?;
        let labels = labels.iter().map(|label| as_text(label.as_deref().unwrap_or_default()));
        let figures = COLUMNS.iter().map(|(_, figure)| figure(sum));
        writer.write_record(time.map(|time| time.to_string()).into_iter().chain(labels).chain(figures))?;
    }
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"sluice-usage.csv\""),
    ];
    Ok((headers, writer.into_inner()?).into_response())
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn as_text(name: &str) -> String {
    match name.starts_with(['=', '+', '-', '@', '\t', '\r', '＝', '＋', '－', '＠']) {
        true => format!("'{name}"),
        false => name.into(),
    }
}
