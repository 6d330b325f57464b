//! Every provider's error body, read into one shape.

use serde_json::Value;
use sluice_governor::{LimitReport, Meter, Span};

use crate::wait;

/// The parts of an error. A missing one is empty.
#[derive(Debug)]
pub(super) struct Report<'a> {
    pub error: &'a Value,
    pub message: &'a str,
    /// Identifiers, the most specific first.
    pub codes: [&'a str; 5],
}

pub(super) fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn list<'a>(value: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value.get(name).and_then(Value::as_array).into_iter().flatten()
}

impl<'a> Report<'a> {
    pub fn of(body: &'a Value) -> Self {
        // Gemini's OpenAI-style endpoint wraps the error in an array; Mistral, Cerebras and xAI do not wrap it at all.
        let body = body.get(0).unwrap_or(body);
        let error = body.get("error").filter(|error| error.is_object()).unwrap_or(body);
        let mut messages = ["/message", "/error", "/detail", ""].into_iter().map(|pointer| text(error, pointer));
        let reason = list(error, "details").map(|detail| text(detail, "/reason")).find(|reason| !reason.is_empty());
        let [detail, code, kind, status] = ["/details/error_code", "/code", "/type", "/status"].map(|p| text(error, p));
        Report {
            error,
            message: messages.find(|message| !message.is_empty()).unwrap_or_default(),
            codes: [reason.unwrap_or_default(), detail, code, kind, status],
        }
    }

    pub fn has_code(&self, wanted: &[&str]) -> bool {
        self.codes.iter().any(|code| wanted.contains(code))
    }

    pub fn starts(&self, openings: &[&str]) -> bool {
        openings.iter().any(|opening| self.message.starts_with(opening))
    }

    pub fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.message.contains(phrase))
    }

    /// OpenRouter is passing on the error of a provider behind it.
    pub fn is_relayed(&self) -> bool {
        !text(self.error, "/metadata/provider_name").is_empty()
    }

    /// The status that an error inside a 200 would have had.
    pub fn status(&self) -> Option<u16> {
        let number = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok());
        let mut numbers = ["status_code", "code"].into_iter().filter_map(|name| number(self.error.get(name)?));
        numbers.find(|status| (400..600).contains(status)).map(|status| status as u16)
    }

    /// The Gemini quota that ran out; of several, a daily one.
    pub fn violation(&self) -> Option<&'a Value> {
        let violations = list(self.error, "details").flat_map(|detail| list(detail, "violations"));
        violations.min_by_key(|violation| !text(violation, "/quotaId").contains("PerDay"))
    }

    /// The wait that the body states.
    pub fn wait(&self) -> Option<Span> {
        let message = self.message.to_ascii_lowercase();
        let leads = ["try again in ", "retry in ", "retry after ", "try again after ", "please wait "];
        let in_message = leads.iter().find_map(|lead| wait::duration(message.split_once(lead)?.1));
        // `retryDelay` is the message's figure rounded down.
        in_message.max(list(self.error, "details").find_map(|detail| wait::duration(text(detail, "/retryDelay"))))
    }

    /// The meter and window of the limit that ran out, with its size if that is given.
    pub fn limit(&self) -> Option<LimitReport> {
        match self.violation() {
            Some(violation) => gemini_limit(violation),
            None => named_limit(&self.message.to_ascii_lowercase()),
        }
    }
}

fn gemini_limit(violation: &Value) -> Option<LimitReport> {
    let id = text(violation, "/quotaId");
    let window = first(id, &[("PerDay", Span::DAY), ("PerMinute", Span::MINUTE)])?;
    let meters = [("InputToken", Meter::InputTokens), ("Token", Meter::Tokens), ("Request", Meter::Requests)];
    let limit = text(violation, "/quotaValue").parse().ok();
    Some(LimitReport { meter: first(id, &meters)?, window, limit, remaining: None })
}

/// `… on tokens per min (TPM): Limit 10000, Used 8782, …`, in lower case.
fn named_limit(message: &str) -> Option<LimitReport> {
    const AXES: [(&str, &str, Meter, Span); 8] = [
        ("itpm", "input tokens per min", Meter::InputTokens, Span::MINUTE),
        ("otpm", "output tokens per min", Meter::OutputTokens, Span::MINUTE),
        ("tpm", "tokens per min", Meter::Tokens, Span::MINUTE),
        ("rpm", "requests per min", Meter::Requests, Span::MINUTE),
        ("tpd", "tokens per day", Meter::Tokens, Span::DAY),
        ("rpd", "requests per day", Meter::Requests, Span::DAY),
        ("tph", "tokens per hour", Meter::Tokens, Span::HOUR),
        ("rph", "requests per hour", Meter::Requests, Span::HOUR),
    ];
    let &(.., meter, window) =
        AXES.iter().find(|(short, long, ..)| message.contains(long) || message.contains(&format!("({short})")))?;
    let limit = ["limit of ", "limit: ", "limit "].iter().find_map(|lead| number_after(message, lead));
    let remaining = limit.zip(number_after(message, "used ")).map(|(limit, used)| limit.saturating_sub(used));
    Some(LimitReport { meter, window, limit, remaining })
}

fn first<T: Copy>(text: &str, table: &[(&str, T)]) -> Option<T> {
    table.iter().find(|(word, _)| text.contains(word)).map(|(_, value)| *value)
}

fn number_after(message: &str, lead: &str) -> Option<u64> {
    message.split(lead).skip(1).find_map(|rest| {
        let digits = rest.chars().take_while(|c| c.is_ascii_digit() || *c == ',').filter(|c| *c != ',');
        digits.collect::<String>().parse().ok()
    })
}
