//! Header maps in proxy-wasm's layout, read and written whole: one host call each, and no copy for each header.
//!
//! The layout is a count, then the two lengths of each pair, then each name and value with a zero byte after it.

use sluice_dialects::Header;
use smallvec::SmallVec;

pub type List<'a> = SmallVec<[Header<'a>; 32]>;

#[derive(Default)]
pub struct Headers(pub Vec<u8>);

impl Headers {
    /// The pairs, up to the first that is cut short.
    pub fn list(&self) -> List<'_> {
        let length = |bytes: &[u8]| Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize);
        let table = length(&self.0).and_then(|count| self.0.get(4..)?.split_at_checked(count.checked_mul(8)?));
        let (lengths, mut rest) = table.unwrap_or_default();
        let mut next = |length_at: &[u8]| {
            let (text, after) = rest.split_at_checked(length(length_at)?)?;
            rest = after.get(1..)?;
            Some(text)
        };
        lengths.chunks_exact(8).map_while(|pair| Some((next(pair)?, next(pair.get(4..)?)?))).collect()
    }
}

pub fn find<'a>(headers: &[Header<'a>], name: &str) -> Option<&'a [u8]> {
    headers.iter().find(|(known, _)| *known == name.as_bytes()).map(|(_, value)| *value)
}

pub fn text<'a>(headers: &[Header<'a>], name: &str) -> Option<&'a str> {
    str::from_utf8(find(headers, name)?).ok()
}

pub fn pair<'a>(name: &'a str, value: &'a str) -> Header<'a> {
    (name.as_bytes(), value.as_bytes())
}

pub fn encode(headers: &[Header<'_>]) -> Vec<u8> {
    let parts = || headers.iter().flat_map(|(name, value)| [*name, *value]);
    let mut bytes = Vec::with_capacity(4 + parts().map(|part| part.len() + 5).sum::<usize>());
    bytes.extend((headers.len() as u32).to_le_bytes());
    parts().for_each(|part| bytes.extend((part.len() as u32).to_le_bytes()));
    for part in parts() {
        bytes.extend_from_slice(part);
        bytes.push(0);
    }
    bytes
}
