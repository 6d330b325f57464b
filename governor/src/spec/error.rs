//! Mistakes in a policy.

use std::fmt;

use super::document::Node;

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

    /// Text that was copied from a web page often has one. It cannot be seen, and YAML takes it for a letter.
    pub(super) fn no_break_space(text: &str) -> Option<Self> {
        let has_one = |line: &str| line.split('#').next().is_some_and(|content| content.contains('\u{a0}'));
        let line = text.lines().position(has_one)? as u64 + 1;
        Some(PolicyError { line: Some(line), ..PolicyError::at(&[], "replace the no-break space by a plain one") })
    }

    /// Adds the line of the field in `text`, or of its nearest parent that is written there.
    pub fn located_in(mut self, text: &str) -> Self {
        self.line = self.line.or_else(|| Node::parse(text).ok()?.line_of(&self.path));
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

pub(super) fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.collect();
    let likeness = |candidate: &str| strsim::jaro_winkler(&name.to_lowercase(), candidate);
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) >= 0.8 => format!("unknown {what} `{name}`; did you mean `{nearest}`?"),
        Some(_) if known.len() <= 24 => format!("unknown {what} `{name}`; use one of: {}", known.join(", ")),
        _ => format!("unknown {what} `{name}`"),
    }
}
