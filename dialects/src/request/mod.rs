//! One pass over a request's body.

pub(crate) mod edit;
pub(crate) mod media;
pub(crate) mod prompt;
pub(crate) mod scanner;
pub(crate) mod schema;

use sluice_governor::{Estimate, Needs};
use sluice_tokens::Counter;

use crate::json::{MAX_NESTING, Walk};
use crate::{Call, Family, StateRef, api, estimate};
use edit::Layout;
pub use edit::{Destination, Edits, Splice};
use prompt::Prompt;
use scanner::Scanner;

/// A request may hold this many media parts, as many sealed values and as many batched Gemini requests.
pub const MAX_ITEMS: usize = 10_000;

/// Why a body is refused. Each is a 400, and none quotes the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScanError {
    #[error("the body is not UTF-8")]
    NotUtf8,
    #[error("the body is not a JSON object")]
    NotAnObject,
    #[error("the body is not valid JSON at byte {0}")]
    Syntax(usize),
    #[error("the body nests deeper than {MAX_NESTING} levels")]
    TooDeep,
    #[error("the body has more than {MAX_ITEMS} {0}")]
    TooMany(&'static str),
    #[error("`{0}` appears more than once")]
    Repeated(&'static str),
    #[error("`{0}` is written in the wrong case")]
    WrongCase(&'static str),
    #[error("`{0}` must be {1}")]
    WrongType(&'static str, &'static str),
    #[error("the request names no `model`")]
    NoModel,
    #[error("`{0}` would let the provider serve models outside the policy; leave it out, and use a profile")]
    OtherModels(&'static str),
}

/// What is kept of a request while it waits. It borrows nothing and holds none of the prompt.
#[derive(Clone, Debug)]
pub struct Outline {
    pub call: Call,
    /// From the path, else from the body.
    pub model: String,
    pub stream: bool,
    /// The most output that one choice may have.
    pub output_cap: Option<u64>,
    /// How many outputs are generated: `n`, `best_of` or `candidateCount`, times the prompts of a batch.
    pub choices: u64,
    pub needs: Needs,
    /// The end user that the caller named, cut to 256 bytes.
    pub end_user: Option<String>,
    /// The same for every turn of a conversation.
    pub conversation_key: u64,
    /// The model has spoken before, so a provider may have the start in its cache.
    pub has_history: bool,
    /// Every sealed reference to stored state, and one unsealed reference of each kind that occurs.
    pub state: Vec<StateRef>,
    pub(crate) layout: Layout,
}

/// A scanned request, which borrows the text of its prompt from the body.
#[derive(Debug)]
pub struct Request<'a> {
    pub outline: Outline,
    prompt: Prompt<'a>,
}

impl<'a> Request<'a> {
    pub fn scan(call: &Call, body: &'a [u8]) -> Result<Request<'a>, ScanError> {
        let text = simdutf8::basic::from_utf8(body).map_err(|_| ScanError::NotUtf8)?;
        let mut scanner = Scanner::new(call, text);
        scanner.outline.layout.root = scanner.opening().ok_or(ScanError::NotAnObject)?;
        api::scan(call.api, &mut scanner)?;
        if scanner.peek().is_some() {
            return Err(scanner.cursor().invalid());
        }
        let (outline, prompt) = scanner.finish()?;
        Ok(Request { outline, prompt })
    }

    /// The input as `family` would count it. The text is counted once for each encoding, however often this is called.
    pub fn estimate(&mut self, family: Family, counter: &mut Counter) -> Estimate {
        estimate::estimate(&mut self.prompt, self.outline.call.api, family, counter)
    }
}
