//! `input = ratio × tokens of the text + the template's cost for each part + media`.

mod family;
mod rules;
mod vision;

use sluice_governor::{Api, Estimate};
use sluice_tokens::Counter;

use crate::request::media::Media;
use crate::request::prompt::{Part, Prompt};
pub use family::Family;
use rules::Rules;

/// No provider caches a shorter prefix.
const MIN_CACHED_TOKENS: f64 = 1024.0;
/// What OpenAI takes on arrival for an image of any size.
const ARRIVAL_IMAGE_TOKENS: u64 = 765;

pub(crate) fn estimate(prompt: &mut Prompt, api: Api, family: Family, counter: &mut Counter) -> Estimate {
    let rules = Rules::of(family.template, api);
    let (count, bytes) = prompt.count(rules.encoding, counter);
    let given = prompt.amount(Part::Token);
    let framing = if prompt.has(Part::Message) && api.generates() { rules.framing(prompt) } else { 0.0 };
    let media: f64 = prompt.media.iter().map(|media| media_tokens(*media, family, &rules)).sum();
    let digits = if rules.digit > 0.0 { prompt.digits() * rules.digit } else { 0.0 };
    let input = count.tokens as f64 * rules.ratio + digits + framing + media + given as f64;
    let input_tokens = input.round() as u64;

    // Even exact counts of pieces can be a little above the count of the prompt that joins them.
    let certain_percent = match (rules.public, count.exact) {
        (true, true) => 98,
        (true, false) => 80,
        (false, _) => 50,
    };
    let arrival = bytes.saturating_sub(prompt.tool_bytes).div_ceil(4)
        + prompt.amount(Part::Message)
        + ARRIVAL_IMAGE_TOKENS * prompt.media.len() as u64;
    let cacheable = input * prompt.cacheable_share(rules.caches_unasked);
    Estimate {
        input_tokens,
        certain_tokens: (count.tokens * certain_percent / 100 + given).min(input_tokens),
        // On the Responses API, OpenAI takes about the real count.
        character_tokens: if api == Api::Responses { input_tokens } else { arrival + given },
        cacheable_tokens: if cacheable >= MIN_CACHED_TOKENS { cacheable as u64 } else { 0 },
        hidden_input: prompt.hidden,
    }
}

/// Content that the request only points to is taken as three pages or one minute.
fn media_tokens(media: Media, family: Family, rules: &Rules) -> f64 {
    match media {
        Media::Image { size, low_detail } => family.vision.tokens(size, low_detail),
        Media::Document(pages) => f64::from(pages.unwrap_or(3)) * rules.page,
        Media::Audio(seconds) => seconds.unwrap_or(60.0) * rules.audio_second,
        Media::Video(seconds) => seconds.unwrap_or(60.0) * rules.video_second,
        Media::Plain(bytes) => bytes as f64 / 4.0 * rules.ratio,
    }
}
