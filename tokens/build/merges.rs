//! Recovers the merge rules of a vocabulary.
//!
//! `tiktoken` merges any two neighbours that spell a token. But the merges inside a token's span happen in the same
//! order whatever surrounds it, so each token only ever forms from one pair: the last two parts left when its own
//! bytes are merged. Those pairs are the rules.

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;

use crate::{
    layout::{self, NO_TOKEN, Token},
    perfect, write,
};

/// Writes the rules and the character tables of one encoding.
pub fn bake(name: &str, tokens: &[Vec<u8>]) -> Result<()> {
    ensure!(tokens.len() < NO_TOKEN as usize, "{name} has too many tokens");
    ensure!(tokens[..256].iter().all(|token| token.len() == 1), "{name} does not start with the single bytes");

    let mut rules = HashMap::default();
    let mut entries = Vec::new();
    let mut ascii_pairs = vec![NO_TOKEN.to_le_bytes(); 1 << 14];
    let mut characters = vec![NO_TOKEN.to_le_bytes(); 1 << 16];
    let mut thefts = vec![u8::MAX; 1 << 16];
    for (token, bytes) in (0..).zip(tokens).skip(256) {
        // Only earlier rules are known here, which proves that a token ranks after both its parts.
        let [(left, _), (right, middle)] = merge(bytes, &rules)[..] else {
            bail!("token {token} of {name} is not a pair of earlier tokens");
        };
        let key = layout::pair_key(left, right);
        rules.insert(key, token);
        entries.push((key, key << layout::TOKEN_BITS | u64::from(token)));

        if let Some(index) = layout::ascii_pair(left, right) {
            ascii_pairs[index] = token.to_le_bytes();
        }
        if let Some(entry) = sole_character(bytes).and_then(|character| characters.get_mut(character as usize)) {
            *entry = token.to_le_bytes();
        }
        let (left, right) = bytes.split_at(middle);
        if is_character_tail(left) || is_character_head(right) {
            let earliest = &mut thefts[layout::seam(left[middle - 1], right[0])];
            *earliest = layout::era(token).min(*earliest);
        }
    }
    write(&format!("{name}.ascii_pairs"), ascii_pairs.as_flattened())?;
    write(&format!("{name}.characters"), characters.as_flattened())?;
    write(&format!("{name}.thefts"), &thefts)?;
    perfect::bake(name, &entries)
}

/// The tokens that `rules` make of `bytes`, each with its offset.
fn merge(bytes: &[u8], rules: &HashMap<u64, Token>) -> Vec<(Token, usize)> {
    let rule = |left: Token, right: Token| *rules.get(&layout::pair_key(left, right)).unwrap_or(&NO_TOKEN);
    let mut parts: Vec<_> = bytes.iter().map(|&byte| Token::from(byte)).zip(0..).collect();
    let mut merged: Vec<_> = parts.windows(2).map(|pair| rule(pair[0].0, pair[1].0)).collect();
    while let Some((token @ ..NO_TOKEN, at)) = merged.iter().copied().zip(0..).min() {
        parts[at].0 = token;
        parts.remove(at + 1);
        merged.remove(at);
        if at > 0 {
            merged[at - 1] = rule(parts[at - 1].0, token);
        }
        if at < merged.len() {
            merged[at] = rule(token, parts[at + 1].0);
        }
    }
    parts
}

fn sole_character(bytes: &[u8]) -> Option<char> {
    str::from_utf8(bytes).ok()?.parse().ok()
}

/// Whether `bytes` are the end of a character without its start.
fn is_character_tail(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| byte.leading_ones() == 1)
}

/// Whether `bytes` are the start of a character without its end.
fn is_character_head(bytes: &[u8]) -> bool {
    let width = bytes[0].leading_ones() as usize;
    bytes.len() < width
}
