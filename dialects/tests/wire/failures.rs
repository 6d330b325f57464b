//! Errors and limit headers in the forms that providers document or that their users have quoted.

use Cause::*;
use Kind::*;
use serde_json::{Value, json};
use sluice_dialects::{classify, limit_reports};
use sluice_governor::{Cause, Failure, Kind, LimitReport, Meter, Span};

use crate::support::*;

fn error(kind: Kind, status: u16, error: Value) -> Failure {
    classify(kind, status, &[], json!({"error": error}).to_string().as_bytes(), NOW)
}

fn said(kind: Kind, status: u16, code: &str, message: &str) -> Failure {
    error(kind, status, json!({"code": code, "message": message}))
}

fn report(meter: Meter, window: Span, limit: u64, remaining: Option<u64>) -> LimitReport {
    LimitReport { meter, window, limit: Some(limit), remaining }
}

#[test]
fn causes_follow_codes_and_known_phrases() {
    for (kind, status, code, message, cause) in [
        (OpenAi, 429, "insufficient_quota", "", NoCredit),
        (OpenAi, 429, "project_spend_limit_exceeded", "", NoCredit),
        (OpenAi, 429, "slow_down", "", MinuteLimit),
        (OpenAi, 429, "", "Quota exceeded, see billing. 14023 tokens", MinuteLimit),
        (OpenAi, 429, "rate_limit_exceeded", "Request too large for m on tokens per min (TPM)", TooLarge),
        (OpenAi, 400, "context_length_exceeded", "", TooLarge),
        (OpenAi, 404, "", "Previous response with id 'resp_1' not found.", BadRequest),
        (OpenAi, 403, "model_not_found", "", ModelGone),
        (OpenAi, 403, "unsupported_country_region_territory", "", BadKey),
        (OpenAi, 503, "server_is_overloaded", "", Overloaded),
        (Azure, 400, "content_filter", "", BadRequest),
        (Anthropic, 400, "", "Your credit balance is too low to access the Anthropic API.", NoCredit),
        (
            Anthropic,
            400,
            "",
            "You have reached your specified API usage limits. Access returns at 00:00 UTC.",
            NoCredit,
        ),
        (Anthropic, 404, "not_found_error", "model: claude-2", ModelGone),
        (Anthropic, 404, "not_found_error", "File not found: file_1", BadRequest),
        (Anthropic, 413, "request_too_large", "", TooLarge),
        (Anthropic, 529, "overloaded_error", "", Overloaded),
        (Gemini, 429, "", "Quota exceeded for metric: requests, limit: 0, model: m", ModelGone),
        (Gemini, 403, "", "You do not have permission to access the File a or it may not exist.", BadRequest),
        (Gemini, 404, "", "models/m is not found for API version v1beta", ModelGone),
        (Gemini, 404, "", "models/m is not found for API version v1, or is not supported", BadRequest),
        (Groq, 498, "", "", Overloaded),
        (OpenRouter, 402, "", "Insufficient credits", NoCredit),
        (OpenRouter, 404, "", "No endpoints found that support tool use.", BadRequest),
        (Mistral, 429, "", "Service tier capacity exceeded for this model.", Overloaded),
        (Cerebras, 429, "token_quota_exceeded", "Tokens per minute limit exceeded", MinuteLimit),
        (Cerebras, 429, "token_quota_exceeded", "Tokens per day limit exceeded", DailyLimit),
        (DeepSeek, 402, "", "Insufficient Balance", NoCredit),
        (Ollama, 404, "", "model \"m\" not found, try pulling it first", ModelGone),
        (OpenAiCompatible, 429, "", "You have used up your daily free allocation", DailyLimit),
    ] {
        assert_eq!(said(kind, status, code, message).cause, cause, "{kind:?} {status} {code} {message}");
    }
}

#[test]
fn every_envelope_is_opened() {
    for (kind, status, body, cause) in [
        (Gemini, 400, r#"[{"error":{"status":"INVALID_ARGUMENT","details":[{"reason":"API_KEY_INVALID"}]}}]"#, BadKey),
        (Xai, 400, r#"{"code":"Client specified an invalid argument","error":"Incorrect API key provided"}"#, BadKey),
        (Mistral, 422, r#"{"object":"error","message":{"detail":[]},"type":"invalid_request_error"}"#, BadRequest),
        (Cerebras, 429, r#"{"message":"Requests per day limit exceeded"}"#, DailyLimit),
        (OpenRouter, 403, r#"{"error":{"code":403,"metadata":{"reasons":["violence"]}}}"#, BadRequest),
        (OpenAi, 403, "<html>blocked</html>", BadRequest),
        (OpenAi, 502, "<html>402 quota</html>", Overloaded),
    ] {
        assert_eq!(classify(kind, status, &[], body.as_bytes(), NOW).cause, cause, "{body}");
    }
}

#[test]
fn an_echo_of_the_callers_text_benches_nothing() {
    let texts = [
        "Your credit balance is too low",
        "API key not valid",
        "Incorrect API key provided",
        "insufficient_quota",
        "The model m does not exist",
        "on tokens per day (TPD): Limit 1, Used 1. Please try again in 24h",
    ];
    for (kind, text) in [OpenAi, Anthropic, Gemini, Xai, Groq].into_iter().flat_map(|k| texts.map(|text| (k, text))) {
        for status in [400, 404, 422] {
            let failure = said(kind, status, "", &format!("Invalid value '{text}'"));
            assert_eq!(failure, BadRequest.into(), "{kind:?} {text}");
        }
        assert_eq!(said(Anthropic, 400, "", &format!("{text}: Extra inputs are not permitted")).cause, BadRequest);
    }
}

#[test]
fn named_limits_and_waits_are_read() {
    let minute = "on tokens per min (TPM): Limit 10000, Used 8782, Requested 8172. Please try again in 41.724s. Visit";
    let failure = said(OpenAi, 429, "rate_limit_exceeded", minute);
    assert_eq!((failure.cause, failure.wait), (MinuteLimit, Some(Span(41_724))));
    assert_eq!(failure.limit, Some(report(Meter::Tokens, Span::MINUTE, 10_000, Some(1218))));

    let failure = said(Groq, 429, "", "Rate limit reached (TPD): Limit 100,000. Please try again in 9m38.016s.");
    assert_eq!((failure.cause, failure.wait), (DailyLimit, Some(Span(578_016))));
    assert_eq!(failure.limit, Some(report(Meter::Tokens, Span::DAY, 100_000, None)));

    let failure = said(Groq, 413, "rate_limit_exceeded", "Request too large on (TPM): Limit 30000, Requested 32979");
    assert_eq!((failure.cause, failure.limit), (TooLarge, Some(report(Meter::Tokens, Span::MINUTE, 30_000, None))));
    assert_eq!(said(Groq, 429, "", "Limit 30000").limit, None);
    assert_eq!(said(Groq, 429, "", "Too many tokens per minute").limit, None);
    assert_eq!(said(Azure, 429, "429", "Please retry after 6 seconds.").wait, Some(Span(6000)));
    assert_eq!(said(Azure, 429, "429", "Please retry after 86400 seconds.").wait, None);
}

#[test]
fn waits_are_read_from_headers() {
    for (name, value, wait) in [
        ("retry-after", "120", Some(120_000)),
        ("retry-after", "0", Some(0)),
        ("retry-after", "1.5", Some(1500)),
        ("retry-after", "soon", None),
        ("retry-after", "-3", None),
        ("retry-after", "99999999999", Some(Span::DAY.0)),
        ("retry-after", "Wed, 19 Aug 2026 14:00:30 GMT", Some(30_000)),
        ("retry-after-ms", "250", Some(250)),
        ("x-ratelimit-reset-tokens", "17.399999999s", Some(17_400)),
        ("x-ratelimit-reset-tokens", "1500µs", Some(2)),
        ("x-ratelimit-reset-tokens", "11.38", Some(11_380)),
        ("x-ratelimit-reset-tokens", "1787148009", Some(9000)),
        ("anthropic-ratelimit-tokens-reset", "2026-08-19T14:00:17Z", Some(17_000)),
    ] {
        let headers = headers(&[(name, value), ("x-ratelimit-remaining-tokens", "0")]);
        assert_eq!(classify(OpenAi, 429, &headers, b"", NOW).wait, wait.map(Span), "{name}: {value}");
    }
}

#[test]
fn long_limits_last_until_they_end() {
    let quota = |id, value| json!({"quotaId": id, "quotaValue": value});
    let daily = "GenerateRequestsPerDayPerProjectPerModel-FreeTier";
    let violations = [quota("GenerateRequestsPerMinutePerProjectPerModel", "10"), quota(daily, "250")];
    let failure = error(Gemini, 429, json!({"details": [{"violations": violations}, {"retryDelay": "36s"}]}));
    assert_eq!((failure.cause, failure.wait, failure.quota_id.as_deref()), (DailyLimit, None, Some(daily)));
    assert_eq!(failure.limit, Some(report(Meter::Requests, Span::DAY, 250, None)));

    let cap = json!({"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}});
    let failure = error(Anthropic, 429, cap);
    assert_eq!((failure.cause, failure.wait), (NoCredit, Some(Span::HOUR.times(12.0 * 24.0 + 10.0))));

    let copies = json!({"X-RateLimit-Limit": "50", "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1787184000000"});
    let failure = error(OpenRouter, 429, json!({"message": "free-models-per-day", "metadata": {"headers": copies}}));
    assert_eq!((failure.cause, failure.wait), (DailyLimit, Some(Span::HOUR.times(10.0))));
    assert_eq!(failure.limit, Some(report(Meter::Requests, Span::DAY, 50, Some(0))));
}

#[test]
fn only_plain_codes_are_kept_for_the_log() {
    assert_eq!(said(OpenAi, 401, "invalid_api_key", "sk-1").code.as_deref(), Some("invalid_api_key"));
    for code in ["sk-a1b2c3d4e5f6", "two\nlines", "free text"] {
        assert_eq!(said(OpenAi, 401, code, "").code, None);
    }
}

#[test]
fn limit_headers_tell_a_day_from_a_minute() {
    for (kind, subject, limit, remaining, reset, window) in [
        (OpenAi, "requests", "500", "499", "120ms", Some(Span::MINUTE)),
        (OpenAi, "requests", "10000", "9999", "8.64s", Some(Span::DAY)),
        (OpenAi, "requests", "10000", "9855", "20m52.666s", Some(Span::DAY)),
        (OpenAi, "requests", "3000", "2999", "40s", Some(Span::MINUTE)),
        (Groq, "requests", "1000", "1000", "0s", Some(Span::DAY)),
        (Groq, "tokens", "6000", "5987", "130ms", Some(Span::MINUTE)),
        (Cerebras, "requests-day", "14400", "9", "33011.38", Some(Span::DAY)),
        (Mistral, "req-10-second", "60", "50", "", Some(Span::seconds(10))),
        (Azure, "tokens", "-1", "-1", "0", None),
        (Azure, "requests", "", "19", "", None),
        (OpenAi, "input-images", "5", "4", "1ms", None),
    ] {
        let [a, b, c] = ["limit", "remaining", "reset"].map(|field| format!("x-ratelimit-{field}-{subject}"));
        let reports = limit_reports(kind, &headers(&[(&a, limit), (&b, remaining), (&c, reset)]));
        let found: Vec<_> = reports.iter().map(|report| (report.window, report.limit, report.remaining)).collect();
        let expected = window.map(|window| (window, limit.parse().ok(), remaining.parse().ok()));
        assert_eq!(found, expected.as_slice(), "{kind:?} {subject} {reset}");
    }
}
