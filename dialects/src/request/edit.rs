//! The few changes that a body needs for one target. All other bytes stay as they are.

use std::ops::Range;

use serde_json::Value;
use sluice_governor::{Api, Kind};

use crate::upstream::deployment_version;
use crate::{Envelope, Operation, Outline};

/// Where a request is going.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    pub kind: Kind,
    /// The provider's name for the model.
    pub model: &'a str,
    /// The provider accepts `stream_options.include_usage`.
    pub ask_stream_usage: bool,
    /// Lowers the request's output cap, or gives it one.
    pub max_output: Option<u64>,
}

/// Bytes of the body and what replaces them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Splice {
    pub range: Range<usize>,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edits {
    /// In order, and never overlapping.
    pub splices: Vec<Splice>,
    /// The stream will end with a usage chunk that the caller did not ask for.
    pub hide_usage: bool,
}

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.splices.is_empty()
    }

    /// No byte from here on changes.
    pub fn prefix_len(&self) -> usize {
        self.splices.last().map_or(0, |splice| splice.range.end)
    }

    /// Edits the body, or any start of it that is at least [`Edits::prefix_len`] long.
    pub fn apply(&self, prefix: &[u8]) -> Vec<u8> {
        let added: usize = self.splices.iter().map(|splice| splice.text.len()).sum();
        let mut edited = Vec::with_capacity(prefix.len() + added);
        let mut copied = 0;
        for splice in &self.splices {
            edited.extend_from_slice(prefix.get(copied..splice.range.start).unwrap_or_default());
            edited.extend_from_slice(splice.text.as_bytes());
            copied = splice.range.end;
        }
        edited.extend_from_slice(prefix.get(copied..).unwrap_or_default());
        edited
    }
}

/// The place just inside an object's brace.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Opening {
    pub at: usize,
    pub empty: bool,
}

/// `stream_options` or `generationConfig`.
#[derive(Clone, Debug, Default)]
pub(crate) enum Options {
    #[default]
    Absent,
    Null(Range<usize>),
    Object(Opening),
}

/// Anthropic's `thinking` object, and the budget in it.
#[derive(Clone, Debug)]
pub(crate) struct Thinking {
    pub whole: Range<usize>,
    pub budget: Range<usize>,
    pub tokens: u64,
}

/// Where the values that may change lie in the body.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub root: Opening,
    /// Each `model` value, and whether it is [`Outline::model`].
    pub models: Vec<(Range<usize>, bool)>,
    /// Each output cap, with its value if that is a number.
    pub caps: Vec<(Range<usize>, Option<u64>)>,
    pub thinking: Option<Thinking>,
    pub options: Options,
    pub include_usage: Option<(Range<usize>, bool)>,
    /// What turns sealed values back into the provider's own.
    pub unseal: Vec<Splice>,
}

struct Editor<'a> {
    layout: &'a Layout,
    splices: Vec<Splice>,
    /// New members of the root object.
    added: Vec<String>,
}

impl Outline {
    /// Sealed values are restored without a check: verify [`Outline::state`] first.
    pub fn edits(&self, to: Destination) -> Edits {
        let layout = &self.layout;
        let mut editor = Editor { layout, splices: layout.unseal.clone(), added: Vec::new() };
        self.edit_model(&mut editor, to);
        if let Some(most) = to.max_output.filter(|_| self.call.operation == Operation::Generate) {
            self.edit_cap(&mut editor, to.kind, most);
            self.edit_thinking(&mut editor, most);
        }
        let hide_usage = to.ask_stream_usage
            && self.stream
            && matches!(self.call.api, Api::Chat | Api::Completions)
            && !matches!(layout.include_usage, Some((_, true)));
        match &layout.include_usage {
            _ if !hide_usage => {}
            Some((range, _)) => editor.replace(range, "true".to_owned()),
            None => editor.add_option("stream_options", r#""include_usage":true"#),
        }
        Edits { splices: editor.finish(), hide_usage }
    }

    fn edit_model(&self, editor: &mut Editor, to: Destination) {
        let gemini = Envelope::of(self.call.api) == Envelope::Gemini;
        let quoted = || match to.model {
            model if gemini && !model.starts_with("models/") => Value::from(format!("models/{model}")).to_string(),
            model => Value::from(model).to_string(),
        };
        for (range, _) in self.layout.models.iter().filter(|(_, same)| !(*same && self.model == to.model)) {
            editor.replace(range, quoted());
        }
        if self.layout.models.is_empty() && !gemini && deployment_version(&self.call, to.kind).is_none() {
            editor.added.push(format!(r#""model":{}"#, quoted()));
        }
    }

    fn edit_cap(&self, editor: &mut Editor, kind: Kind, most: u64) {
        let caps = &self.layout.caps;
        // A null beside a number is left alone: some providers refuse two caps.
        let is_number = |(_, cap): &&(Range<usize>, Option<u64>)| cap.is_some();
        let binding = caps.iter().filter(is_number).chain(caps.first().filter(|_| self.output_cap.is_none()));
        for (range, _) in binding.filter(|(_, cap)| cap.is_none_or(|cap| cap > most)) {
            editor.replace(range, most.to_string());
        }
        let old_azure = deployment_version(&self.call, kind).is_some_and(|version| version < "2024-09");
        let name = match (self.call.api, kind) {
            _ if !caps.is_empty() => return,
            (Api::Embeddings | Api::EmbedContent, _) => return,
            (Api::GenerateContent, _) => {
                return editor.add_option("generationConfig", &format!(r#""maxOutputTokens":{most}"#));
            }
            // Their default of 16 must not be raised.
            (Api::Completions, Kind::OpenAi | Kind::Azure) if most >= 16 => return,
            (Api::Responses, _) => "max_output_tokens",
            (Api::Chat, Kind::OpenAi | Kind::Azure | Kind::Groq | Kind::Cerebras) if !old_azure => {
                "max_completion_tokens"
            }
            (Api::Chat | Api::Completions | Api::Messages, _) => "max_tokens",
        };
        editor.added.push(format!(r#""{name}":{most}"#));
    }

    /// Anthropic refuses a thinking budget that is not below the cap, so a lowered cap takes the budget with it.
    fn edit_thinking(&self, editor: &mut Editor, most: u64) {
        const LEAST_BUDGET: u64 = 1024;
        let is_lowered = self.output_cap.is_none_or(|cap| cap > most);
        match self.layout.thinking.as_ref().filter(|thinking| is_lowered && thinking.tokens >= most) {
            Some(it) if most > LEAST_BUDGET => editor.replace(&it.budget, (most / 2).max(LEAST_BUDGET).to_string()),
            Some(it) => editor.replace(&it.whole, r#"{"type":"disabled"}"#.to_owned()),
            None => {}
        }
    }
}

impl Editor<'_> {
    fn replace(&mut self, range: &Range<usize>, text: String) {
        self.splices.push(Splice { range: range.clone(), text });
    }

    fn insert(&mut self, opening: Opening, members: &str) {
        self.replace(&(opening.at..opening.at), [members, if opening.empty { "" } else { "," }].concat());
    }

    fn add_option(&mut self, parent: &str, member: &str) {
        match &self.layout.options {
            Options::Absent => self.added.push(format!(r#""{parent}":{{{member}}}"#)),
            Options::Null(range) => self.replace(range, format!("{{{member}}}")),
            Options::Object(opening) => self.insert(*opening, member),
        }
    }

    fn finish(mut self) -> Vec<Splice> {
        if !self.added.is_empty() {
            self.insert(self.layout.root, &self.added.join(","));
        }
        self.splices.sort_unstable_by_key(|splice| splice.range.start);
        self.splices
    }
}
