//! From configuration with placeholders to a Helm template.
//!
//! Every value goes through `toJson`. That keeps a user's text one string, and a million from becoming `1e+06`.

use anyhow::Result;
use serde_json::{Value, json};

use crate::envoy::to_yaml;

/// Encloses a placeholder's name. No real configuration holds it.
const MARK: char = '\0';

/// Stands for the template's argument of this name: as a whole value of any type, or as part of a string.
pub fn slot(name: &str) -> String {
    format!("{MARK}{name}{MARK}")
}

pub fn define(name: &str, piece: &Value) -> Result<String> {
    let (mut piece, mut actions) = (piece.clone(), Vec::new());
    take_actions(&mut piece, &mut actions);
    let yaml = actions.iter().enumerate().fold(to_yaml(&piece)?, |yaml, (at, action)| yaml.replace(&token(at), action));
    Ok(format!("\n{{{{- define \"sluice.wiring.{name}\" }}}}\n{yaml}{{{{- end }}}}\n"))
}

/// Replaces each string that has a placeholder by a token that YAML writes without quotes.
fn take_actions(value: &mut Value, actions: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| take_actions(item, actions)),
        Value::Object(fields) => fields.values_mut().for_each(|field| take_actions(field, actions)),
        Value::String(text) if text.contains(MARK) => {
            actions.push(action(text));
            *text = token(actions.len() - 1);
        }
        _ => {}
    }
}

fn token(index: usize) -> String {
    format!("ACTION_{index}_")
}

fn action(text: &str) -> String {
    let parts = text.split(MARK).enumerate().filter(|(_, part)| !part.is_empty());
    let terms: Vec<_> =
        parts.map(|(at, part)| if at % 2 == 1 { format!(".{part}") } else { json!(part).to_string() }).collect();
    match terms.as_slice() {
        [whole] => format!("{{{{ toJson {whole} }}}}"),
        terms => format!("{{{{ print {} | toJson }}}}", terms.join(" ")),
    }
}
