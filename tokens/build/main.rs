//! Bakes the vocabularies of `tiktoken-rs` and the Unicode classes of its regex engine into tables that are read
//! in place. `src/layout.rs` says what is in them.

#[path = "../src/layout.rs"]
mod layout;
mod merges;
mod perfect;
mod unicode;

use std::{env, fs, path::PathBuf, thread};

use anyhow::{Context, Result};
use tiktoken_rs::CoreBPE;

/// The bytes of each ordinary token, by rank.
type Tokens = Vec<Vec<u8>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build");
    let (o200k, cl100k) = thread::scope(|scope| {
        let cl100k = scope.spawn(|| bake_encoding("cl100k", &tiktoken_rs::cl100k_base()?));
        (tiktoken_rs::o200k_base().and_then(|source| bake_encoding("o200k", &source)), cl100k.join())
    });
    let cl100k = cl100k.ok().context("baking cl100k panicked")?;
    bake_vocabulary([(layout::IN_O200K, o200k?), (layout::IN_CL100K, cl100k?)])?;
    unicode::bake()
}

fn bake_encoding(name: &str, source: &CoreBPE) -> Result<Tokens> {
    // In both vocabularies an unused rank parts the ordinary tokens from the special ones.
    let tokens: Tokens = (0..).map_while(|rank| source.decode_bytes(&[rank]).ok()).collect();
    merges::bake(name, &tokens)?;
    Ok(tokens)
}

/// One table serves both encodings, which share most of the smaller one's tokens.
fn bake_vocabulary(encodings: [(u64, Tokens); 2]) -> Result<()> {
    let mut members = foldhash::HashMap::<&[u8], u64>::default();
    let mut in_order = Vec::new();
    for (flag, tokens) in &encodings {
        // A piece of text is whole characters, so it never spells the other tokens.
        for token in tokens.iter().filter(|token| str::from_utf8(token).is_ok()) {
            let flags = members.entry(token).or_default();
            if *flags == 0 {
                in_order.push(token);
            }
            *flags |= flag;
        }
    }

    let mut spellings = Vec::new();
    let mut entries = Vec::new();
    for token in in_order {
        let (key, entry) = if token.len() <= layout::INLINE_BYTES {
            let key = layout::short_key(layout::word(token, 0), token.len());
            (key, key)
        } else {
            let (key, offset) = (layout::long_key(token), spellings.len() as u64);
            spellings.extend_from_slice(token);
            (key, layout::long_tag(key, token.len()) | offset)
        };
        entries.push((key, entry | members[token.as_slice()]));
    }
    anyhow::ensure!(spellings.len() as u64 <= layout::SPELLING_OFFSET, "the spellings outgrew their offsets");
    write("vocabulary.spellings", &spellings)?;
    perfect::bake("vocabulary", &entries)
}

fn write(name: &str, table: &[u8]) -> Result<()> {
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join(name), table)?)
}
