//! The policies in the manual are valid, and its reference names every field.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use sluice_governor::{Policy, Spec};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

#[test]
fn every_policy_in_the_manual_is_valid() {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([root().join("README.md")]);
    let mut checked = 0;
    for page in pages {
        let text = fs::read_to_string(&page).unwrap();
        let blocks = text.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
        for block in blocks.filter(|block| block.lines().any(|line| line.starts_with("providers:"))) {
            // A block that starts with an ellipsis is a part of a policy.
            let result = match block.starts_with("# ...") {
                true => Spec::read(block).map(drop),
                false => Policy::parse(block).map(drop),
            };
            result.unwrap_or_else(|error| panic!("{}: {error}\n{block}", page.display()));
            checked += 1;
        }
    }
    assert!(checked >= 4, "only {checked} policies were found");
}

#[test]
fn the_reference_names_every_field() {
    let reference =
        ["policy.md", "providers.md"].map(|page| fs::read_to_string(root().join("docs").join(page)).unwrap());
    let words: Vec<&str> = reference.iter().flat_map(|text| text.split(['`', '.'])).collect();
    let schema = schemars::schema_for!(Spec).to_value();
    let types = schema["$defs"].as_object().unwrap().values().chain([&schema]);
    let fields = types.filter_map(|it| it.get("properties").and_then(Value::as_object)).flat_map(|it| it.keys());
    let is_named = |field: &str| words.iter().any(|word| *word == field || word.contains(&format!("{field}: ")));
    assert_eq!(fields.filter(|field| !is_named(field)).collect::<Vec<_>>(), Vec::<&String>::new());
}
