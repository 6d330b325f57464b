//! Names with `*` in them.

pub fn is_pattern(text: &str) -> bool {
    text.contains('*')
}

/// Whether `text` fits `pattern`, where `*` stands for any run of characters.
pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_circumfix(prefix, suffix);
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

/// The entry for `name`: its own, else that of the longest pattern that fits.
pub fn lookup<'a, T>(entries: &'a std::collections::BTreeMap<String, T>, name: &str) -> Option<(&'a String, &'a T)> {
    let fitting = || entries.iter().filter(|(pattern, _)| matches(pattern, name));
    entries.get_key_value(name).or_else(|| fitting().max_by_key(|(pattern, _)| pattern.len()))
}

/// A hash that is the same in every process and release (FNV-1a, then mixed), for ids that travel or are stored.
pub fn stable_hash(text: &str) -> u64 {
    let hash =
        text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    let hash = (hash ^ (hash >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    hash ^ (hash >> 29)
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn stars_stand_for_any_run() {
        for (pattern, text) in [("a", "a"), ("*", ""), ("a*", "a"), ("a*c", "abbc"), ("*b*d*", "abcde"), ("*/*", "x/y")]
        {
            assert!(matches(pattern, text), "{pattern} on {text}");
        }
        for (pattern, text) in [("a", "ab"), ("a*a", "a"), ("*d*b*", "abcde"), ("a*", "ba")] {
            assert!(!matches(pattern, text), "{pattern} on {text}");
        }
    }
}
