//! Bakes the class of every character, as `regex-syntax` sees it, into pages that are stored once each.

use anyhow::{Result, bail};
use regex_syntax::hir::{Class, HirKind};

use crate::{layout::class, write};

/// A later pattern overrides an earlier one.
const PATTERNS: [(&str, u8); 7] = [
    (r"[\p{Lu}\p{Lt}]", class::UPPER),
    (r"\p{Ll}", class::LOWER),
    (r"[\p{Lm}\p{Lo}]", class::CASELESS),
    (r"\p{M}", class::MARK),
    (r"\p{N}", class::NUMBER),
    (r"\s", class::BLANK),
    (r"[\r\n]", class::NEWLINE),
];

pub fn bake() -> Result<()> {
    let mut classes = vec![class::SYMBOL; char::MAX as usize + 1];
    for (pattern, class) in PATTERNS {
        let HirKind::Class(Class::Unicode(set)) = regex_syntax::parse(pattern)?.into_kind() else {
            bail!("{pattern} is not a Unicode class");
        };
        for range in set.ranges() {
            classes[range.start() as usize..=range.end() as usize].fill(class);
        }
    }

    let mut pages: Vec<&[u8]> = Vec::new();
    let mut index = Vec::new();
    for page in classes.chunks(class::PAGE) {
        let number = pages.iter().position(|&known| known == page).unwrap_or_else(|| {
            pages.push(page);
            pages.len() - 1
        });
        index.push(u8::try_from(number)?);
    }
    write("classes.index", &index)?;
    write("classes.pages", &pages.concat())
}
