//! The steps that the APIs' scans share. Each one that returns a `Result` consumes one JSON value.

use std::ops::Range;

use sluice_governor::Needs;

use super::edit::{Layout, Opening, Options};
use super::media::Media;
use super::prompt::{Part, Prompt, Role, fingerprint};
use crate::json::{Cursor, Result, Text, Walk};
use crate::route::is_model_name;
use crate::seal::SUFFIX_BYTES;
use crate::{Call, Envelope, MAX_ITEMS, Outline, ScanError, Splice, StateKind, StateRef};

/// Keeps Sluice and the provider from reading one object in two ways. Parsers differ on which of two equal keys wins,
/// and Go's ignores case, so a key that decides admission must stand once and as it is documented.
pub(crate) struct Guard {
    names: &'static [&'static str],
    seen: u32,
}

impl Guard {
    pub fn new(names: &'static [&'static str]) -> Guard {
        Guard { names, seen: 0 }
    }

    pub fn check(&mut self, key: &str) -> Result {
        // Go also folds the Kelvin sign and the long s.
        let folded = (!key.is_ascii() && key.len() < 64).then(|| key.to_lowercase().to_uppercase());
        let plain = folded.as_deref().unwrap_or(key);
        let Some((index, name)) = self.names.iter().enumerate().find(|(_, name)| name.eq_ignore_ascii_case(plain))
        else {
            return Ok(());
        };
        let seen = self.seen;
        self.seen |= 1 << index;
        if seen == self.seen {
            Err(ScanError::Repeated(name))
        } else if *name != key {
            Err(ScanError::WrongCase(name))
        } else {
            Ok(())
        }
    }
}

pub(crate) struct Scanner<'a> {
    json: Cursor<'a>,
    pub outline: Outline,
    pub prompt: Prompt<'a>,
    /// How many prompts a completions request has.
    pub batch: u64,
    cache_key: Option<u64>,
}

impl<'a> Walk<'a> for Scanner<'a> {
    fn cursor(&mut self) -> &mut Cursor<'a> {
        &mut self.json
    }
}

impl<'a> Scanner<'a> {
    pub fn new(call: &Call, text: &'a str) -> Self {
        let outline = Outline {
            call: call.clone(),
            model: call.model.clone().unwrap_or_default(),
            stream: call.stream,
            output_cap: None,
            choices: 1,
            needs: Needs::default(),
            end_user: None,
            conversation_key: 0,
            has_history: false,
            state: Vec::new(),
            layout: Layout::default(),
        };
        Scanner { json: Cursor::new(text), outline, prompt: Prompt::default(), batch: 1, cache_key: None }
    }

    pub fn finish(self) -> Result<(Outline, Prompt<'a>)> {
        let Scanner { mut outline, prompt, batch, cache_key, .. } = self;
        if outline.model.is_empty() {
            return Err(ScanError::NoModel);
        }
        outline.choices = outline.choices.saturating_mul(batch.max(1));
        outline.conversation_key = cache_key.unwrap_or(prompt.opening_hash);
        outline.has_history |= prompt.has(Part::ModelTurn);
        outline.needs.tools |= prompt.has(Part::Tool);
        outline.needs.vision = prompt.media.iter().any(|media| matches!(media, Media::Image { .. } | Media::Video(_)));
        outline.needs.audio |= prompt.media.iter().any(|media| matches!(media, Media::Audio(_)));
        Ok((outline, prompt))
    }

    /// The inside of the object at the cursor, which stays unread.
    pub fn opening(&mut self) -> Option<Opening> {
        let at = (self.peek() == Some(b'{')).then(|| self.json.position() + 1)?;
        let empty = self.json.rest().get(1..)?.trim_ascii_start().starts_with(b"}");
        Some(Opening { at, empty })
    }

    pub fn located<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Range<usize>, T)> {
        self.peek();
        let start = self.json.position();
        let value = read(self)?;
        Ok((start..self.json.position(), value))
    }

    pub fn guarded(
        &mut self,
        names: &'static [&'static str],
        mut member: impl FnMut(&mut Self, &str) -> Result,
    ) -> Result {
        let mut guard = Guard::new(names);
        self.object(|scan, key| guard.check(key).and_then(|()| member(scan, key)))
    }

    /// Reads one member of an object and skips the others.
    pub fn member(&mut self, name: &str, mut read: impl FnMut(&mut Self) -> Result) -> Result {
        self.object(|scan, key| if key == name { read(scan) } else { scan.skip() })
    }

    pub fn model(&mut self) -> Result {
        let (range, name) = self.located(Self::word)?;
        let outline = &mut self.outline;
        if outline.call.model.is_none() {
            if !is_model_name(&name) {
                return Err(ScanError::WrongType("model", "a name of at most 256 bytes"));
            }
            outline.model = name.to_string();
        }
        let bare = name.strip_prefix("models/").filter(|_| Envelope::of(outline.call.api) == Envelope::Gemini);
        let same = bare.unwrap_or(&name) == outline.model;
        push(&mut outline.layout.models, (range, same), "batched requests")
    }

    /// A list of models for the provider to fall back on, which no limit or permission would cover.
    pub fn other_models(&mut self, name: &'static str) -> Result {
        if self.peek() == Some(b'[') { self.each(|_| Err(ScanError::OtherModels(name))) } else { self.skip() }
    }

    pub fn flag(&mut self, name: &'static str) -> Result<bool> {
        match self.source()? {
            "true" => Ok(true),
            "false" | "null" => Ok(false),
            _ => Err(ScanError::WrongType(name, "true or false")),
        }
    }

    pub fn stream(&mut self) -> Result {
        self.flag("stream").map(|stream| self.outline.stream = stream)
    }

    /// A count. Providers read one in quotes too, so Sluice must.
    pub fn count(&mut self) -> Result<Option<u64>> {
        if self.peek() == Some(b'"') { Cursor::new(&self.word()?).amount().or(Ok(None)) } else { self.amount() }
    }

    pub fn cap(&mut self) -> Result {
        let (range, cap) = self.located(Self::count)?;
        self.outline.output_cap = self.outline.output_cap.max(cap);
        push(&mut self.outline.layout.caps, (range, cap), "output caps")
    }

    pub fn choices(&mut self) -> Result {
        self.count().map(|count| self.outline.choices = self.outline.choices.max(count.unwrap_or(1)))
    }

    /// The object that an edit may add a member to.
    pub fn options(
        &mut self,
        name: &'static str,
        guarded: &'static [&'static str],
        member: impl FnMut(&mut Self, &str) -> Result,
    ) -> Result {
        if !matches!(self.outline.layout.options, Options::Absent) {
            return Err(ScanError::Repeated(name));
        }
        if let Some(opening) = self.opening() {
            self.outline.layout.options = Options::Object(opening);
            return self.guarded(guarded, member);
        }
        let (range, "null") = self.located(Self::source)? else { return Err(ScanError::WrongType(name, "an object")) };
        self.outline.layout.options = Options::Null(range);
        Ok(())
    }

    pub fn stream_options(&mut self) -> Result {
        self.options("stream_options", &["include_usage"], |scan, key| {
            if key != "include_usage" {
                return scan.skip();
            }
            scan.outline.layout.include_usage = Some(scan.located(|scan| scan.flag("include_usage"))?);
            Ok(())
        })
    }

    /// Of two names for the end user, the `preferred` one wins.
    pub fn end_user(&mut self, preferred: bool) -> Result {
        let name = self.word()?;
        if !name.is_empty() && (preferred || self.outline.end_user.is_none()) {
            self.outline.end_user = name.get(..name.floor_char_boundary(256)).map(str::to_owned);
        }
        Ok(())
    }

    pub fn cache_key(&mut self) -> Result {
        self.word().map(|key| self.cache_key = (!key.is_empty()).then(|| fingerprint(&key)))
    }

    /// A string that the model reads.
    pub fn text(&mut self) -> Result {
        self.string().map(|text| self.prompt.add_text(text.unwrap_or_default()))
    }

    /// Text that stands for one `part` of the framing, unless it is null or empty.
    pub fn text_of(&mut self, part: Part) -> Result {
        let text = self.string()?.unwrap_or_default();
        self.prompt.add(part, u64::from(!text.raw.is_empty()));
        self.prompt.add_text(text);
        Ok(())
    }

    /// A string that counts by its length, because only some models read it.
    pub fn length_of(&mut self, part: Part) -> Result {
        self.string().map(|text| self.prompt.add(part, text.unwrap_or_default().raw.len() as u64))
    }

    /// Any JSON that the model reads, such as a tool's arguments.
    pub fn data(&mut self) -> Result {
        match self.peek() {
            Some(b'"') => self.text(),
            Some(b'[') => self.each(|scan| {
                scan.prompt.add(Part::Element, 1);
                scan.data()
            }),
            Some(b'{') => self.object(|scan, _| {
                scan.prompt.add(Part::Member, 1);
                scan.prompt.add_text(scan.json.last_key());
                scan.data()
            }),
            _ => self.source().map(|raw| self.prompt.add_text(Text { raw, escaped: false })),
        }
    }

    /// A value that, unless null, makes the provider add input of its own.
    pub fn hidden(&mut self) -> Result {
        self.source().map(|source| self.prompt.hidden |= source != "null")
    }

    pub fn attach(&mut self, media: Media) -> Result {
        self.prompt.hidden |= media.is_remote();
        push(&mut self.prompt.media, media, "media parts")
    }

    /// A reference to stored state. Tells whether there was one.
    pub fn state(&mut self, kind: StateKind) -> Result<bool> {
        let (range, text) = self.located(Self::string)?;
        let Some(text) = text.filter(|text| !text.raw.is_empty()) else { return Ok(false) };
        let value = text.decode();
        // The suffix is cut from the body's own bytes, so it must not be spelled with escapes.
        let literal = text.raw.as_bytes().last_chunk::<SUFFIX_BYTES>() == value.as_bytes().last_chunk();
        let Some(opened) = StateRef::open(kind, &value).filter(|_| literal) else {
            self.unsealed_state(kind);
            return Ok(true);
        };
        let end = range.end - 1;
        self.outline.layout.unseal.push(match opened.unpacked {
            Some(text) => Splice { range: range.start + 1..end, text },
            None => Splice { range: end - SUFFIX_BYTES..end, text: String::new() },
        });
        self.prompt.hidden = true;
        push(&mut self.outline.state, opened.reference, "sealed values").map(|()| true)
    }

    pub fn unsealed_state(&mut self, kind: StateKind) {
        self.prompt.hidden = true;
        let reference = StateRef::unsealed(kind);
        if !self.outline.state.contains(&reference) {
            self.outline.state.insert(0, reference);
        }
    }

    /// The id of a file, vector store or container, or a list of them.
    pub fn files(&mut self) -> Result {
        self.each(|scan| {
            if scan.string()?.is_some_and(|id| !id.raw.is_empty()) {
                scan.unsealed_state(StateKind::File);
            }
            Ok(())
        })
    }

    /// A setting of a provider's own tool, which may name such ids at any depth.
    pub fn tool_setting(&mut self, key: &str) -> Result {
        match key {
            "file_id" | "file_ids" | "vector_store_ids" | "container_id" => self.files(),
            "fileSearchStoreNames" | "file_search_store_names" => self.files(),
            "container" if self.peek() == Some(b'"') => self.files(),
            _ => self.each(|scan| scan.object(Self::tool_setting)),
        }
    }

    /// Messages that have only a role and, under the key `content`, their parts.
    pub fn turns(&mut self, content: &str, part: fn(&mut Self) -> Result) -> Result {
        self.each(|scan| {
            let (start, mut role) = (scan.prompt.mark(), Role::User);
            scan.object(|scan, key| match key {
                "role" => scan.word().map(|name| role = Role::named(&name)),
                _ if key == content => scan.each(part),
                _ => scan.skip(),
            })?;
            scan.prompt.add(Part::Message, 1);
            scan.prompt.end_turn(start, role);
            Ok(())
        })
    }

    /// A system prompt, tools or anything else that comes before the conversation.
    pub fn preamble(&mut self, read: impl FnOnce(&mut Self) -> Result) -> Result {
        let start = self.prompt.mark();
        read(self).map(|()| self.prompt.end_preamble(start))
    }
}

fn push<T>(list: &mut Vec<T>, item: T, what: &'static str) -> Result {
    if list.len() >= MAX_ITEMS {
        return Err(ScanError::TooMany(what));
    }
    list.push(item);
    Ok(())
}
