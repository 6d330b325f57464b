//! Header maps in proxy-wasm's layout, read whole: one host call, and no copy for each header.
//!
//! The layout is a count, then the two lengths of each pair, then each name and value with a zero byte after it.

use proxy_wasm::types::MapType;
use sluice_dialects::Header;
use smallvec::SmallVec;

use crate::host;

pub type List<'a> = SmallVec<Header<'a>, 32>;

#[derive(Default)]
pub struct Headers(pub Vec<u8>);

impl Headers {
    pub fn list(&self) -> List<'_> {
        self.pairs().collect()
    }

    pub fn status(&self) -> Option<u16> {
        let (_, status) = self.pairs().find(|(name, _)| *name == b":status")?;
        str::from_utf8(status).ok()?.parse().ok()
    }

    /// The pairs, up to the first that is cut short.
    fn pairs(&self) -> impl Iterator<Item = Header<'_>> {
        let length = |bytes: &[u8]| Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize);
        let table = length(&self.0).and_then(|count| self.0.get(4..)?.split_at_checked(count.checked_mul(8)?));
        let (lengths, mut rest) = table.unwrap_or_default();
        let mut next = move |length_at: &[u8]| {
            let (text, after) = rest.split_at_checked(length(length_at)?)?;
            rest = after.get(1..)?;
            Some(text)
        };
        lengths.as_chunks::<8>().0.iter().map_while(move |pair| Some((next(pair)?, next(pair.get(4..)?)?)))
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

/// Leaves in a map the `own` headers and those of its `present` ones that are kept. Says whether the host allowed it.
///
/// Only what differs is touched, since Envoy would copy every header twice to replace the map.
pub fn edit(map: MapType, present: &[Header<'_>], is_kept: impl Fn(&[u8]) -> bool, own: &[Header<'_>]) -> bool {
    let is_dropped = |name: &[u8]| !is_kept(name) && own.iter().all(|(own, _)| !same(own, name));
    let is_present = |(name, value): &Header<'_>| {
        let mut values = present.iter().filter(|(known, _)| same(known, name));
        values.next().is_some_and(|(_, known)| same(known, value)) && values.next().is_none()
    };
    present.iter().all(|(name, _)| !is_dropped(name) || host::remove_header(map, name))
        && own.iter().all(|header| is_present(header) || host::set_header(map, header.0, header.1))
}

/// Comparing slices in wasm goes byte by byte, and the names of headers tend to differ at their ends.
fn same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && one.last() == other.last() && one == other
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
