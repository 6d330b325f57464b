//! What the values of a reply add up to: its usage and its error.

use serde_json::{Value, json};
use sluice_governor::{Api, Kind, Usage};

use super::skim::Field;
use crate::api::Figures;
use crate::json::{Cursor, Result, Walk};

/// Several times the longest usage object.
const MAX_RUNNING_BYTES: usize = 4096;

/// Usage as a provider has reported it so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reported {
    pub usage: Usage,
    /// Anthropic's compaction and advisor passes, which it charges for and leaves out of `usage`.
    pub passes: Usage,
    /// No later figure will come. Until then, the output may be far below what has been generated.
    pub is_final: bool,
}

/// What one outermost object, such as one event, has shown.
#[derive(Debug, Default)]
struct Object {
    usage: Option<Field>,
    has_choice: bool,
    finished: bool,
    has_error: bool,
    failed: bool,
    code: Value,
    message: Value,
}

#[derive(Debug)]
pub(super) struct Findings {
    pub api: Api,
    pub kind: Kind,
    figures: Option<Figures>,
    passes: Usage,
    /// Gemini's latest usage, as it was written.
    running: Vec<u8>,
    is_final: bool,
    pub error: Option<Value>,
    object: Object,
}

impl Findings {
    pub fn new(api: Api, kind: Kind) -> Findings {
        Findings {
            api,
            kind,
            figures: None,
            passes: Usage::default(),
            running: Vec::new(),
            is_final: false,
            error: None,
            object: Object::default(),
        }
    }

    pub fn choice(&mut self) {
        self.object.has_choice = true;
    }

    pub fn has_choice(&self) -> bool {
        self.object.has_choice
    }

    pub fn value(&mut self, field: Field, source: &str) {
        let parsed = || serde_json::from_str(source).unwrap_or(Value::Null);
        match field {
            Field::Usage if self.api == Api::GenerateContent => self.running_usage(source.as_bytes()),
            Field::Usage | Field::EarlyUsage => self.usage(field, source),
            Field::Count => {
                self.figures = source.parse().ok().map(|input| Figures { input, ..Figures::default() });
                self.object.usage = Some(field);
            }
            Field::Error if matches!(source, "\"\"" | "{}") => {}
            Field::Error => (self.error, self.object.has_error) = (Some(parsed()), true),
            Field::Type => self.object.failed = matches!(source, "\"error\"" | "\"response.failed\""),
            Field::Code => self.object.code = parsed(),
            Field::Message => self.object.message = parsed(),
            Field::FinishReason => self.object.finished = source != "\"\"",
            Field::State(_) => {}
        }
    }

    /// Keeps a usage object, and whatever follows it, to be parsed only if no later one replaces it.
    pub fn running_usage(&mut self, source: &[u8]) {
        self.running.clear();
        self.running.extend_from_slice(source.get(..MAX_RUNNING_BYTES).unwrap_or(source));
    }

    fn usage(&mut self, field: Field, source: &str) {
        // Anthropic's later figures leave out what has not changed. Everyone else repeats all of them.
        let earlier = self.figures.filter(|_| self.api == Api::Messages).unwrap_or_default();
        if let Some(figures) = parse_usage(self.api, source, earlier) {
            (self.figures, self.object.usage) = (Some(figures), Some(field));
        }
        if self.api == Api::Messages && source.contains("\"iterations\"") {
            self.passes = parse_passes(source).unwrap_or(self.passes);
        }
    }

    /// Ends an outermost object, and tells whether it held usage and nothing else for the caller.
    pub fn close(&mut self) -> bool {
        let object = std::mem::take(&mut self.object);
        if object.failed && !object.has_error && (self.error.is_none() || !object.message.is_null()) {
            self.error = Some(json!({"code": object.code, "message": object.message}));
        }
        let Some(field) = object.usage else { return false };
        self.is_final = field != Field::EarlyUsage && (object.finished || !object.has_choice);
        !object.has_choice && !object.has_error
    }

    /// The body has ended as it should.
    pub fn finish(&mut self) {
        // Anthropic's closing figure always comes by itself; a stream without it was cut short.
        self.is_final |= self.api != Api::Messages;
    }

    pub fn reported(&self) -> Option<Reported> {
        let running = || parse_usage(self.api, &String::from_utf8_lossy(&self.running), Figures::default());
        let Figures { input, more_input, cache_read, cache_write, output, more_output, total } =
            self.figures.or_else(running)?;
        let cached = if self.api == Api::Messages { cache_read.saturating_add(cache_write) } else { 0 };
        let mut input = input.saturating_add(more_input).saturating_add(cached);
        let mut output = output.saturating_add(more_output);
        // What only the total shows is Mistral's audio input, or the reasoning of Gemini and xAI.
        let unlisted = total.saturating_sub(input).saturating_sub(output);
        *(if self.kind == Kind::Mistral || !self.api.generates() { &mut input } else { &mut output }) += unlisted;
        let usage = Usage { input, cache_read, cache_write, output };
        Some(Reported { usage, passes: self.passes, is_final: self.is_final })
    }
}

/// The sum of the `iterations` of a usage object that its own figures leave out.
fn parse_passes(source: &str) -> Option<Usage> {
    let usage: Value = serde_json::from_str(source).ok()?;
    let is_left_out = |pass: &&Value| pass.get("type").is_some_and(|it| it == "compaction" || it == "advisor_message");
    let used = |pass: &Value| {
        let [input, cache_read, cache_write, output] =
            ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"]
                .map(|name| pass.get(name).and_then(Value::as_u64).unwrap_or(0));
        Usage { input: input.saturating_add(cache_read).saturating_add(cache_write), cache_read, cache_write, output }
    };
    Some(usage.get("iterations")?.as_array()?.iter().filter(is_left_out).map(used).fold(Usage::default(), Usage::plus))
}

/// `figures` with those of the object at the start of `source` written over them, if it has any.
fn parse_usage(api: Api, source: &str, mut figures: Figures) -> Option<Figures> {
    let mut found = false;
    let mut read = |json: &mut Cursor, parent: &str, key: &str| -> Result {
        let Some(figure) = figures.named(api, parent, key) else { return json.skip() };
        if let Some(amount) = json.amount()? {
            *figure = if amount == 0 { *figure } else { amount };
            found = true;
        }
        Ok(())
    };
    let parsed = Cursor::new(source).object(|json, key| match json.peek() {
        Some(b'{') => json.object(|json, inner| read(json, key, inner)),
        _ => read(json, "", key),
    });
    (parsed.is_ok() && found).then_some(figures)
}
