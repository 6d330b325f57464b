//! Reads policy text, and says where a mistake is.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Error, Options, Spanned};

use super::Spec;

pub const MAX_POLICY_BYTES: usize = 16 << 20;

/// A mistake in a policy: where it is, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct PolicyError {
    pub line: Option<u64>,
    pub path: Vec<String>,
    pub message: String,
}

impl PolicyError {
    pub(crate) fn at(path: &[&str], message: impl Into<String>) -> Self {
        PolicyError { line: None, path: path.iter().map(|&step| step.into()).collect(), message: message.into() }
    }

    /// Names something that does not exist, with the nearest thing that does.
    pub(crate) fn unknown<'a>(path: &[&str], what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Self {
        PolicyError::at(path, unknown(what, name, known))
    }

    /// Adds the line of the field in `text`, or of its nearest parent that is written there.
    pub fn located_in(mut self, text: &str) -> Self {
        let find = |yaml: serde_saphyr::Deserializer<'_, '_>| Locate(&self.path).deserialize(yaml);
        let found = serde_saphyr::with_deserializer_from_str_with_options(text, options(), find);
        self.line = self.line.or(found.ok().flatten());
        self
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path.join("."))?;
        }
        f.write_str(&self.message)
    }
}

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.collect();
    let likeness = |candidate: &str| strsim::jaro_winkler(&name.to_lowercase(), candidate);
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) >= 0.8 => format!("unknown {what} `{name}`; did you mean `{nearest}`?"),
        Some(_) if known.len() <= 24 => format!("unknown {what} `{name}`; use one of: {}", known.join(", ")),
        _ => format!("unknown {what} `{name}`"),
    }
}

fn options() -> Options {
    // A snippet could quote a secret that was pasted in by mistake. Anchors are bounded by size, not by their ratio.
    serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! { max_events: 4_000_000, max_nodes: 4_000_000, enforce_alias_anchor_ratio: false },
    }
}

impl Spec {
    /// Reads YAML or JSON. [`crate::Policy::new`] checks what it means.
    pub fn read(text: &str) -> Result<Spec, PolicyError> {
        if text.len() > MAX_POLICY_BYTES {
            return Err(PolicyError::at(&[], format!("a policy may have at most {} MiB", MAX_POLICY_BYTES >> 20)));
        }
        let mut track = serde_path_to_error::Track::new();
        let read = serde_saphyr::with_deserializer_from_str_with_options(text, options(), |yaml| {
            Spec::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
        });
        let mut spec = read.map_err(|error| explain(&error, &track.path()).located_in(text))?;
        spec.providers.values_mut().for_each(super::ProviderSpec::expand);
        Ok(spec)
    }
}

fn explain(error: &Error, path: &serde_path_to_error::Path) -> PolicyError {
    let message = match error.original_error() {
        Error::SerdeUnknownField { field, expected, .. } => unknown("field", field, expected.iter().copied()),
        Error::SerdeUnknownVariant { variant, expected, .. } => unknown("value", variant, expected.iter().copied()),
        other => {
            let text = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            text.rsplit_once(" at line ").map_or(text.as_str(), |(message, _)| message).into()
        }
    };
    let steps = path.iter().filter_map(|segment| match segment {
        serde_path_to_error::Segment::Seq { index } => Some(index.to_string()),
        serde_path_to_error::Segment::Map { key } => Some(key.clone()),
        _ => None,
    });
    PolicyError { line: error.location().map(|at| at.line()).filter(|line| *line > 0), path: steps.collect(), message }
}

/// Walks a document along a path, and yields the line of the last step that it finds.
struct Locate<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for Locate<'_> {
    type Value = Option<u64>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Option<u64>, D::Error> {
        match self.0 {
            [] => IgnoredAny::deserialize(deserializer).map(|_| None),
            _ => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Locate<'_> {
    type Value = Option<u64>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping or a list")
    }

    fn visit_unit<E>(self) -> Result<Option<u64>, E> {
        Ok(None)
    }

    fn visit_str<E>(self, _: &str) -> Result<Option<u64>, E> {
        Ok(None)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Option<u64>, A::Error> {
        // The short form of a provider leaves these two steps out.
        let short = match self.0 {
            [accounts, default, rest @ ..] if accounts == "accounts" && default == "default" => rest,
            path => path,
        };
        let mut line = None;
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            match [self.0, short].into_iter().filter_map(<[_]>::split_first).find(|(step, _)| **step == key.value) {
                Some((_, rest)) => line = map.next_value_seed(Locate(rest))?.or(Some(key.referenced.line())),
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(line)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Option<u64>, A::Error> {
        let wanted = self.0.first().and_then(|step| step.parse::<usize>().ok());
        let mut lines = Vec::new();
        while let Some(item) = seq.next_element::<Spanned<IgnoredAny>>()? {
            lines.push(item.referenced.line());
        }
        Ok(wanted.and_then(|index| lines.get(index).copied()))
    }
}
