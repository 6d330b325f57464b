//! YAML in the order that people read it: what a thing is, then its settings, then its parts.

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::Value;

pub fn to_yaml(value: &Value) -> Result<String> {
    // A folded line is harder to paste at another depth.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    Ok(serde_saphyr::to_string_with_options(&Ordered(value), options)?)
}

struct Ordered<'a>(&'a Value);

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Ordered)),
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().collect();
                fields.sort_by_key(|(key, value)| match key.as_str() {
                    "@type" | "name" | "tag_name" | "match" => 0,
                    _ if !value.is_object() && !value.is_array() => 1,
                    "header" | "internal_listener" | "listeners" | "route_config" => 2,
                    _ => 3,
                });
                serializer.collect_map(fields.into_iter().map(|(key, value)| (key, Ordered(value))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}
