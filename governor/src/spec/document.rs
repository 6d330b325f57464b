//! A YAML or JSON document as a tree that knows its lines.
//!
//! The policy's types are read from this tree and not from the parser. So any mistake can name its line and field,
//! and the parser is compiled once instead of once for each type, which would be a third of the filter's code.

use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{
    self, Deserialize, Deserializer, Expected, IntoDeserializer, MapAccess, SeqAccess, Unexpected, Visitor,
};
use serde_saphyr::Spanned;

use super::PolicyError;
use super::error::unknown;

pub(super) struct Node {
    line: u64,
    value: Value,
}

enum Value {
    Null,
    /// Any scalar. The field that it is for decides what it means.
    Text(String),
    /// Until its text is filled in: `1.10` and `007` are names as well as numbers.
    Number(std::ops::Range<usize>),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn parse(text: &str) -> Result<Node, PolicyError> {
        let text = text.trim_start_matches('\u{feff}');
        // A snippet could quote a secret that was pasted in by mistake. Anchors are bounded by size, not by ratio.
        let options = serde_saphyr::options! {
            with_snippet: false,
            strict_booleans: true,
            budget: serde_saphyr::budget! { max_events: 4_000_000, max_nodes: 4_000_000, enforce_alias_anchor_ratio: false },
        };
        let mut root: Node = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message);
            PolicyError { line: error.location().map(|at| at.line()), ..PolicyError::at(&[], message) }
        })?;
        root.spell_numbers(text);
        Ok(root)
    }

    fn spell_numbers(&mut self, source: &str) {
        match &mut self.value {
            Value::Number(bytes) => self.value = Value::Text(source.get(bytes.clone()).unwrap_or_default().into()),
            Value::List(items) => items.iter_mut().for_each(|item| item.spell_numbers(source)),
            Value::Map(entries) => entries.iter_mut().for_each(|(_, value)| value.spell_numbers(source)),
            Value::Null | Value::Text(_) => {}
        }
    }

    /// Each child's name, the node that stands for it, and its value.
    fn children(&self) -> Vec<(String, &Node, &Node)> {
        match &self.value {
            Value::List(items) => {
                items.iter().enumerate().map(|(index, item)| (index.to_string(), item, item)).collect()
            }
            Value::Map(entries) => entries.iter().map(|(key, value)| (key.text().into(), key, value)).collect(),
            _ => Vec::new(),
        }
    }

    fn text(&self) -> &str {
        if let Value::Text(text) = &self.value { text } else { "" }
    }

    /// The line of the last step of `path` that is written.
    pub fn line_of(&self, path: &[String]) -> Option<u64> {
        let (step, rest) = path.split_first()?;
        match (self.children().into_iter().find(|(name, ..)| name == step), rest) {
            (Some((_, key, value)), _) => value.line_of(rest).or(Some(key.line)),
            // The short form of a provider leaves these two steps out.
            (None, [default, rest @ ..]) if step == "accounts" && default == "default" => self.line_of(rest),
            (None, _) => None,
        }
    }

    fn path_to(&self, node: *const Node) -> Option<Vec<String>> {
        self.children().into_iter().find_map(|(name, key, value)| {
            let is_here = std::ptr::eq(key, node) || std::ptr::eq(value, node);
            let rest = if is_here { Vec::new() } else { value.path_to(node)? };
            Some([vec![name], rest].concat())
        })
    }

    pub fn read<'de, T: Deserialize<'de>>(&'de self) -> Result<T, PolicyError> {
        T::deserialize(self).map_err(|Mistake { node, message }| {
            let path = node.and_then(|node| self.path_to(node)).unwrap_or_default();
            PolicyError { line: self.line_of(&path), path, message }
        })
    }

    /// Lays a mistake to this node, unless one within it has been found at fault.
    fn blame<T>(&self, result: Result<T, Mistake>) -> Result<T, Mistake> {
        result.map_err(|mistake| Mistake { node: mistake.node.or(Some(self)), ..mistake })
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Node, D::Error> {
        let Spanned { mut value, referenced, defined } = Spanned::<Value>::deserialize(deserializer)?;
        if let (Value::Number(bytes), Some(start), Some(len)) =
            (&mut value, defined.span().byte_offset(), defined.span().byte_len())
        {
            *bytes = start as usize..(start + len) as usize;
        }
        Ok(Node { line: referenced.line(), value })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(Builder)
    }
}

struct Builder;

impl<'de> Visitor<'de> for Builder {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, a list or a mapping")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_u64<E>(self, _: u64) -> Result<Value, E> {
        Ok(Value::Number(0..0))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Value, E> {
        Ok(Value::Number(0..0))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Value, E> {
        Ok(Value::Number(0..0))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| seq.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Node>()? {
            entries.push((Node { line: key.referenced.line(), value: Value::Text(key.value) }, value));
        }
        Ok(Value::Map(entries))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Mistake {
    node: Option<*const Node>,
    message: String,
}

impl de::Error for Mistake {
    fn custom<T: fmt::Display>(message: T) -> Mistake {
        Mistake { node: None, message: message.to_string() }
    }

    /// Never quotes the value, which may be a secret in the wrong place.
    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Mistake {
        let found = match found {
            Unexpected::Map => "a mapping",
            Unexpected::Seq => "a list",
            Unexpected::Unit => "nothing",
            _ => "a single value",
        };
        let expected = match expected.to_string() {
            name if name.starts_with("struct ") || name == "a map" => "a mapping, like {name: value}".into(),
            name => name.replace("a sequence", "a list, like [a, b]"),
        };
        Mistake::custom(format!("expected {expected}, but found {found}"))
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Mistake {
        Mistake::custom(unknown("field", name, known.iter().copied()))
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Mistake {
        Mistake::custom(unknown("value", name, known.iter().copied()))
    }

    fn missing_field(name: &'static str) -> Mistake {
        Mistake::custom(format!("add `{name}`"))
    }
}

impl<'de> IntoDeserializer<'de, Mistake> for &'de Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

type Entries<'de> =
    std::iter::Map<std::slice::Iter<'de, (Node, Node)>, fn(&'de (Node, Node)) -> (&'de Node, &'de Node)>;

fn entries(entries: &[(Node, Node)]) -> MapDeserializer<'_, Entries<'_>, Mistake> {
    MapDeserializer::new(entries.iter().map(|(key, value)| (key, value)))
}

impl<'de> Deserializer<'de> for &'de Node {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.blame(match &self.value {
            Value::Null => visitor.visit_unit(),
            Value::Text(_) | Value::Number(_) => visitor.visit_str(self.text()),
            Value::List(items) => visitor.visit_seq(SeqDeserializer::new(items.iter())),
            Value::Map(fields) => visitor.visit_map(entries(fields)),
        })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        if matches!(self.value, Value::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.blame(match self.text().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => Err(de::Error::custom("write true or false")),
        })
    }

    /// A section with nothing under it is an empty one.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let fields = match &self.value {
            Value::Null => &[],
            Value::Map(fields) => fields.as_slice(),
            Value::List(_) => return self.blame(Err(de::Error::invalid_type(Unexpected::Seq, &visitor))),
            _ => return self.blame(Err(de::Error::invalid_type(Unexpected::Str(""), &visitor))),
        };
        self.blame(visitor.visit_map(entries(fields)))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Mistake> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Mistake> {
        self.blame(visitor.visit_enum(self.text().into_deserializer()))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct seq tuple
        tuple_struct identifier ignored_any
    }
}
