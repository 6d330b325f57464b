//! The files that are built into the binary, and the headers that confine them.

use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::Value;

use super::Admin;
use super::problem::Problem;

/// Nothing inline, nothing from elsewhere, and no way to turn a string into markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../dashboard/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "icon.svg",
    "layout.css",
    "parts.css",
    "actions.js",
    "api.js",
    "chart.js",
    "dom.js",
    "figures.js",
    "format.js",
    "main.js",
    "table.js",
    "views/audit.js",
    "views/manage.js",
    "views/overview.js",
    "views/profiles.js",
    "views/providers.js",
    "views/refusals.js",
    "views/tenants.js",
    "vendor/uplot/LICENSE",
    "vendor/uplot/uPlot.iife.min.js",
    "vendor/uplot/uPlot.min.css",
];

pub fn routes() -> Router<Admin> {
    let document = get(async || openapi().map(Json).map_err(Problem::internal));
    FILES.iter().fold(Router::new().route("/api/v1/openapi.json", document), |router, &(name, text)| {
        let kind = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/plain; charset=utf-8",
        };
        router.route(&format!("/{}", name.trim_end_matches("index.html")), get(([(header::CONTENT_TYPE, kind)], text)))
    })
}

pub fn openapi() -> anyhow::Result<Value> {
    Ok(serde_saphyr::from_str(include_str!("openapi.yaml"))?)
}

pub async fn confine(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
