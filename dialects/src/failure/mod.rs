//! Why a provider refused a call: by its structured fields, else by its status and the phrases known for that kind.
//!
//! A 400, 403 or 404 can echo the caller's text. There a phrase counts against an account or model only where it opens
//! the message, and nothing is learned about limits.

mod report;

use serde_json::Value;
use sluice_governor::{Cause, Failure, Kind, LimitReport, Meter, Span, Time};

use crate::headers::{self, Header};
use crate::{limits, wait};
use report::{Report, text};

/// No more of an error's body is read.
pub const MAX_ERROR_BYTES: usize = 64 * 1024;

const MONTHLY_CAP: &str = "enforced_spend_limit_reached";

/// Codes that mean one thing, whoever sends them under whatever status.
const CODES: [(Cause, &[&str]); 5] = [
    (
        Cause::NoCredit,
        &[
            "insufficient_quota",
            "credit_balance_exhausted",
            "organization_spend_limit_exceeded",
            "project_spend_limit_exceeded",
            "organization_usage_limit_exceeded",
            "billing_hard_limit_reached",
            "billing_not_active",
            "billing_error",
            "BILLING_DISABLED",
            MONTHLY_CAP,
        ],
    ),
    (
        Cause::BadKey,
        &[
            "invalid_api_key",
            "authentication_error",
            "account_deactivated",
            "organization_restricted",
            "API_KEY_INVALID",
            "API_KEY_EXPIRED",
            "API_KEY_SERVICE_BLOCKED",
            "API_KEY_IP_ADDRESS_BLOCKED",
            "API_KEY_HTTP_REFERRER_BLOCKED",
            "CONSUMER_SUSPENDED",
            "SERVICE_DISABLED",
        ],
    ),
    (
        Cause::ModelGone,
        &[
            "model_not_found",
            "model_decommissioned",
            "model_terms_required",
            "model_permission_blocked_org",
            "model_permission_blocked_project",
            "invalid_model",
            "unknown_model",
            "DeploymentNotFound",
        ],
    ),
    (Cause::TooLarge, &["context_length_exceeded", "request_too_large", "exceed_context_size_error"]),
    (Cause::Overloaded, &["overloaded_error", "server_is_overloaded", "queue_exceeded", "NoCapacity", "3505"]),
];

/// Classifies a reply whose status is not a success.
pub fn classify(kind: Kind, status: u16, headers: &[Header], body: &[u8], now: Time) -> Failure {
    let body = body.get(..MAX_ERROR_BYTES).unwrap_or(body);
    let body = serde_json::from_slice(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into());
    failure(kind, status, headers, &Report::of(&body), now)
}

/// Classifies an error object that came inside a 200.
pub(crate) fn classify_embedded(kind: Kind, headers: &[Header], error: &Value, now: Time) -> Failure {
    let report = Report::of(error);
    let limited = ["rate_limit_exceeded", "rate_limit_error", "too_many_requests", "RateLimitReached", "slow_down"];
    let broken = ["server_error", "api_error", "internal_error", "internal_server_error", "timeout_error"];
    let status = match report.status() {
        Some(status) => status,
        None if report.has_code(&limited) => 429,
        None if kind == Kind::Azure && report.starts(&["Your requests to ", "Requests to the "]) => 429,
        // Any other code is about the request: `invalid_prompt`, `content_filter`, `invalid_image`.
        None if !report.has_code(&broken) && report.codes.iter().any(|code| !matches!(*code, "" | "error")) => 400,
        None => 500,
    };
    failure(kind, status, headers, &report, now)
}

fn failure(kind: Kind, status: u16, headers: &[Header], report: &Report, now: Time) -> Failure {
    let named = matches!(status, 413 | 429).then(|| report.limit()).flatten();
    let cause = cause(kind, status, report, named);
    let limit = named.filter(|named| named.limit > Some(0)).or_else(|| openrouter_limit(kind, cause, headers, report));
    Failure {
        cause,
        wait: believed_wait(kind, cause, headers, report, now),
        limit,
        code: report.codes.into_iter().find_map(identifier),
        quota_id: identifier(match report.violation() {
            Some(violation) => text(violation, "/quotaId"),
            None => text(report.error, "/metadata/limit_source"),
        }),
    }
}

fn cause(kind: Kind, status: u16, report: &Report, named: Option<LimitReport>) -> Cause {
    if let Some((cause, _)) = CODES.iter().find(|(_, codes)| report.has_code(codes)) {
        return *cause;
    }
    if let Some(cause) = by_phrase(kind, status, report) {
        return cause;
    }
    match status {
        401 | 402 | 429 if report.is_relayed() => Cause::Overloaded,
        401 => Cause::BadKey,
        402 => Cause::NoCredit,
        403 => forbidden(kind, report),
        410 => Cause::ModelGone,
        413 => Cause::TooLarge,
        429 if report.starts(&["Request too large"]) => Cause::TooLarge,
        429 if is_daily(report, named) => Cause::DailyLimit,
        429 => Cause::MinuteLimit,
        400 | 422 if report.says(&TOO_LONG) => Cause::TooLarge,
        408 => Cause::Unreachable,
        400..498 => Cause::BadRequest,
        _ => Cause::Overloaded,
    }
}

const TOO_LONG: [&str; 8] = [
    "prompt is too long",
    "maximum context length",
    "maximum prompt length",
    "exceed context limit",
    "exceeds the context window",
    "exceeds the maximum number of tokens",
    "longer than the maximum model length",
    "reduce the length of the messages",
];

fn by_phrase(kind: Kind, status: u16, report: &Report) -> Option<Cause> {
    let starts = |openings: &[&str]| report.starts(openings);
    Some(match (kind, status) {
        // Anthropic opens a complaint about a field with the caller's name for it: `NAME: Extra inputs are …`.
        (Kind::Anthropic, 400) if report.says(&[": "]) || report.message.len() > 250 => return None,
        (Kind::Anthropic, 400) if starts(&["Your credit balance is too low", "You have reached your specified"]) => {
            Cause::NoCredit
        }
        (Kind::Anthropic, 400) if starts(&["This organization has been disabled"]) => Cause::BadKey,
        (Kind::Anthropic, 404) if starts(&["model: "]) => Cause::ModelGone,
        (Kind::Gemini, 400) if starts(&["API key not valid", "API key expired", "Please pass a valid API key"]) => {
            Cause::BadKey
        }
        (Kind::Gemini, 403) if starts(&["Your API key", "Your project has been denied"]) => Cause::BadKey,
        // The caller chose a version of the API that lacks the model.
        (Kind::Gemini, 404) if report.says(&["API version v1,", "API version v1alpha"]) => return None,
        (Kind::Gemini, 404) if starts(&["models/", "This model "]) => Cause::ModelGone,
        (Kind::Gemini, 429) if report.says(&["limit: 0,", "limit: 0\n"]) || report.message.ends_with("limit: 0") => {
            Cause::ModelGone
        }
        (Kind::Gemini, 429) if starts(&["Your prepayment credits are depleted"]) => Cause::NoCredit,
        (Kind::Xai, 400) if starts(&["Incorrect API key"]) => Cause::BadKey,
        (Kind::Xai, 403 | 429) if starts(&["Your team ", "Your newly created team"]) && report.says(&["credits"]) => {
            Cause::NoCredit
        }
        // The balance is too low for this request's cap, not for every request.
        (Kind::OpenRouter, 402) if starts(&["This request requires more credits", "Prompt tokens limit exceeded"]) => {
            Cause::TooLarge
        }
        (Kind::OpenRouter, 403) if starts(&["Key limit exceeded"]) => Cause::NoCredit,
        (Kind::OpenRouter, 404) if starts(&["No endpoints found for "]) => Cause::ModelGone,
        (Kind::Mistral, 429) if starts(&["Service tier capacity exceeded"]) => Cause::Overloaded,
        (Kind::DeepSeek, 400) if starts(&["Model Not Exist"]) => Cause::ModelGone,
        (_, 404) if starts(&["The model ", "model "]) && report.says(&["does not exist", "not found"]) => {
            Cause::ModelGone
        }
        _ => return None,
    })
}

/// A 403 is about the key, unless it is about something that the caller sent or named.
fn forbidden(kind: Kind, report: &Report) -> Cause {
    let about_request = match kind {
        // Files and caches of another project. Gemini marks what is about the key with a reason.
        Kind::Gemini => true,
        Kind::OpenRouter => report.error.get("metadata").is_some(),
        Kind::Xai => report.starts(&["Content violates"]),
        _ => !text(report.error, "/param").is_empty() || report.starts(&["You are not allowed to "]),
    };
    // A page that is not JSON comes from a firewall, which a prompt can set off.
    let from_firewall = report.error.is_string() && report.starts(&["<"]);
    if about_request || from_firewall || report.has_code(&["content_filter", "content_policy_violation"]) {
        Cause::BadRequest
    } else {
        Cause::BadKey
    }
}

fn is_daily(report: &Report, named: Option<LimitReport>) -> bool {
    let phrases = ["free-models-per-day", "per day", "daily limit", "daily allocation", "daily free allocation"];
    let message = report.message.to_ascii_lowercase();
    match named {
        Some(named) => named.window == Span::DAY,
        None => {
            text(report.error, "/metadata/limit_source").ends_with("_daily")
                || phrases.iter().any(|phrase| message.contains(phrase))
        }
    }
}

fn believed_wait(kind: Kind, cause: Cause, headers: &[Header], report: &Report, now: Time) -> Option<Span> {
    let stated = || wait::retry_after(headers, now).or_else(|| report.wait());
    let reset = || {
        let bare = openrouter_header(headers, report, "X-RateLimit-Reset").and_then(|text| wait::until(text, now));
        bare.or_else(|| limits::exhausted_for(headers, now)).filter(|wait| *wait > Span::ZERO)
    };
    let wait = match (cause, kind) {
        (Cause::NoCredit, _) if report.has_code(&[MONTHLY_CAP]) => return wait::until_next_month(now),
        // Gemini states under a minute for a quota that lasts until midnight.
        (Cause::DailyLimit, Kind::Gemini) => None,
        // Azure has no daily limit, yet can answer one request with a day's wait.
        (Cause::MinuteLimit, Kind::Azure) => stated().filter(|wait| *wait < Span::HOUR),
        (Cause::MinuteLimit, _) => stated().or_else(|| reset().map(|wait| wait.min(Span::MINUTE))),
        (Cause::DailyLimit, _) => stated().or_else(reset),
        (Cause::Overloaded, _) => wait::retry_after(headers, now),
        _ => None,
    };
    wait.map(|wait| wait.min(Span::DAY))
}

/// OpenRouter's limit headers name no meter, and may come only as copies in the body.
fn openrouter_header<'a>(headers: &[Header<'a>], report: &Report<'a>, name: &str) -> Option<&'a str> {
    headers::find(headers, name).or_else(|| report.error.pointer("/metadata/headers")?.get(name)?.as_str())
}

fn openrouter_limit(kind: Kind, cause: Cause, headers: &[Header], report: &Report) -> Option<LimitReport> {
    let window = match (kind, cause) {
        (Kind::OpenRouter, Cause::DailyLimit) => Span::DAY,
        (Kind::OpenRouter, Cause::MinuteLimit) if report.says(&["per-min"]) => Span::MINUTE,
        _ => return None,
    };
    let number = |name| openrouter_header(headers, report, name)?.parse().ok();
    let limit = number("X-RateLimit-Limit").filter(|limit| *limit > 0)?;
    Some(LimitReport { meter: Meter::Requests, window, limit: Some(limit), remaining: number("X-RateLimit-Remaining") })
}

/// Text that is safe to log: a short name, and not one with as many digits as a key has.
fn identifier(text: &str) -> Option<String> {
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.'));
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    ((1..=96).contains(&text.len()) && is_name && (digits <= 1 || text.len() <= 8)).then(|| text.to_owned())
}
