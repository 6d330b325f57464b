//! Numbers, durations and sizes in the forms that people type.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Span;

/// A whole number above zero: `2000000`, `2_000_000`, `2e6` or `2M`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Amount(pub u64);

/// A number that is not negative: `0.5`, `$2000` or `2k`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decimal(pub f64);

/// A part of a whole: `30%` or `0.3`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fraction(pub f64);

/// `300ms`, `10s`, `1h30m` or `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Duration(pub Span);

/// `1048576`, `512KiB` or `32MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(pub u64);

/// The name of an environment variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnvName(pub String);

/// Sums of limits and their scaled forms stay exact in an `f64` and far from overflow.
const LARGEST: f64 = 1e15;

/// Reads a number followed by one of `units`, and returns it in the base unit.
fn with_unit(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '%');
    let unit = text.get(digits.len()..)?;
    let (_, factor) = units.iter().find(|(name, _)| *name == unit)?;
    let value = digits.trim_end().replace('_', "").parse::<f64>().ok()? * factor;
    (0.0..=LARGEST).contains(&value).then_some(value)
}

const MAGNITUDES: [(&str, f64); 6] = [("", 1.0), ("k", 1e3), ("K", 1e3), ("M", 1e6), ("B", 1e9), ("G", 1e9)];

impl Amount {
    fn parse(text: &str) -> Result<Self, String> {
        match with_unit(text, &MAGNITUDES) {
            Some(0.0) => Err("0 would allow nothing: leave the field out for no limit".into()),
            Some(value) if value >= 1.0 && (value - value.round()).abs() < 1e-6 => Ok(Amount(value.round() as u64)),
            _ => Err(format!("`{text}` is not a whole number: write it like 2000000, 2_000_000 or 2M")),
        }
    }
}

impl Decimal {
    fn parse(text: &str) -> Result<Self, String> {
        with_unit(text.trim_start_matches('$'), &MAGNITUDES)
            .map(Decimal)
            .ok_or_else(|| format!("`{text}` is not a number of 0 or more: write it like 0.15 or 2000"))
    }
}

impl Fraction {
    fn parse(text: &str) -> Result<Self, String> {
        with_unit(text, &[("", 100.0), ("%", 1.0)])
            .filter(|percent| *percent <= 100.0)
            .map(|percent| Fraction((percent * 1e7).round() / 1e9))
            .ok_or_else(|| format!("`{text}` is not between 0% and 100%: write it like 30% or 0.3"))
    }
}

impl Duration {
    fn parse(text: &str) -> Result<Self, String> {
        const LONGEST: Span = Span::seconds(366 * 86_400);
        let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
        let millis = match text {
            "0" => Some(0),
            _ => (text.parse::<jiff::Span>().and_then(|span| span.to_duration(days_are_24_hours)).ok())
                .and_then(|duration| u64::try_from(duration.as_millis()).ok()),
        };
        millis.map(Span).filter(|span| *span <= LONGEST).map(Duration).ok_or_else(|| {
            format!("`{text}` is not a duration of up to a year: write it with a unit, like 300ms, 10s, 20m or 1d")
        })
    }
}

impl Bytes {
    fn parse(text: &str) -> Result<Self, String> {
        const KIB: f64 = 1024.0;
        let binary = [("KiB", KIB), ("Ki", KIB), ("MiB", KIB * KIB), ("Mi", KIB * KIB), ("GiB", KIB * KIB * KIB)];
        let decimal = [("", 1.0), ("B", 1.0), ("kB", 1e3), ("KB", 1e3), ("MB", 1e6), ("GB", 1e9)];
        (with_unit(text, &binary).or_else(|| with_unit(text, &decimal)))
            .filter(|bytes| *bytes >= 1.0)
            .map(|bytes| Bytes(bytes as u64))
            .ok_or_else(|| format!("`{text}` is not a size: write it like 512KiB or 32MiB"))
    }
}

impl EnvName {
    fn parse(text: &str) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
        if text.chars().all(allowed) && text.starts_with(|c: char| !c.is_ascii_digit()) {
            return Ok(EnvName(text.into()));
        }
        // The text may be a secret pasted in by mistake, so it is not quoted.
        Err("give the name of an environment variable in capitals, like OPENAI_API_KEY, never the secret itself".into())
    }
}

/// Hands any scalar to a parser as text, so that `5`, `5.0` and `"5"` mean the same.
struct Text<T>(fn(&str) -> Result<T, String>, &'static str);

impl<T> Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.1)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        (self.0)(text.trim()).map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! scalar {
    ($name:ident, $expected:literal, |$value:ident| $written:expr) => {
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Text($name::parse, $expected))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let $value = &self.0;
                $written.serialize(serializer)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["number", "string"], "minimum": 0, "description": $expected })
            }
        }
    };
}

scalar!(Amount, "a whole number, like 2000000 or 2M", |amount| amount);
scalar!(Decimal, "a number, like 0.15", |number| number);
scalar!(Fraction, "a part, like 30% or 0.3", |fraction| fraction);
scalar!(Duration, "a duration, like 300ms or 20m", |span| span.to_string());
scalar!(Bytes, "a size, like 32MiB", |bytes| bytes);
scalar!(EnvName, "the name of an environment variable", |name| name);
