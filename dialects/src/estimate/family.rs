//! Which counting rules a model follows, told from its name.

use sluice_governor::Kind;

use super::vision::Vision;

/// Models that share a tokenizer and a prompt template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Template {
    /// GPT-3.5, GPT-4, and OpenAI's base and embedding models.
    Gpt4,
    Gpt4o,
    /// GPT-5 and later, and the o series.
    Gpt5,
    GptOss,
    /// Up to Claude 4.1.
    Claude3,
    Claude45,
    Claude47,
    /// Up to Gemini 2.0.
    Gemini20,
    Gemini25,
    Gemini3,
    Llama3,
    Llama4,
    Mistral,
    DeepSeek,
    Grok,
    /// Azure leaves Grok's own system prompt out of its count.
    GrokOnAzure,
    Qwen,
    Unknown,
}

/// How a model counts its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Family {
    pub(super) template: Template,
    pub(super) vision: Vision,
}

impl Family {
    /// `model` may have a vendor's prefix and a version's suffix. One that is not known counts like its `kind`'s newest.
    pub fn of(kind: Kind, model: &str) -> Family {
        let name = model.rsplit('/').next().unwrap_or(model).to_ascii_lowercase();
        let has = |word: &str| name.contains(word);
        let starts = |words: &[&str]| words.iter().any(|word| name.starts_with(word));
        let (template, vision) = match kind {
            _ if has("gpt-oss") => (Template::GptOss, Vision::TYPICAL),
            _ if starts(&["gpt-", "chatgpt", "o1", "o3", "o4", "codex"]) => openai(&name),
            _ if starts(&["text-embedding-3", "text-embedding-ada", "davinci", "babbage"]) => openai("gpt-4"),
            _ if has("claude") => claude(version(&name)),
            _ if has("gemini") || has("gemma") => {
                gemini(if has("gemma") || has("embedding") { Some((2, 5)) } else { version(&name) })
            }
            _ if has("deepseek") => (Template::DeepSeek, Vision::TYPICAL),
            _ if has("llama-4") || has("llama4") => (Template::Llama4, Vision::Flat(750)),
            _ if has("llama") => (Template::Llama3, Vision::TYPICAL),
            _ if has("stral") || has("xtral") => (Template::Mistral, Vision::PIXTRAL),
            Kind::Azure if has("grok") => (Template::GrokOnAzure, Vision::Flat(256)),
            _ if has("grok") => (Template::Grok, Vision::Flat(256)),
            _ if has("qwen") || has("glm") => (Template::Qwen, Vision::TYPICAL),
            Kind::OpenAi | Kind::Azure => openai("gpt-4o"),
            Kind::Anthropic => claude(None),
            Kind::Gemini => gemini(None),
            Kind::Mistral => (Template::Mistral, Vision::PIXTRAL),
            _ => (Template::Unknown, Vision::TYPICAL),
        };
        Family { template, vision }
    }
}

/// The first `4.5` or `4-5` in a name. A date is not a version.
fn version(name: &str) -> Option<(u8, u8)> {
    let number = |word: &str| word.parse().ok().filter(|_| word.len() == 1 || !word.starts_with('0'));
    let mut words = name.split(['-', '.', '@', ':']).map(number).skip_while(Option::is_none);
    Some((words.next()??, words.next().flatten().unwrap_or(0)))
}

fn openai(name: &str) -> (Template, Vision) {
    let (mini, nano) = (name.contains("mini"), name.contains("nano"));
    let tiles = |base, tile| Vision::Tiles { base, tile };
    let patches = |percent| Vision::Patches { side: 32, edge: 2048, most: 1536, percent };
    match version(name) {
        _ if name.contains("4o") => (Template::Gpt4o, if mini { tiles(2833, 5667) } else { tiles(85, 170) }),
        _ if name.starts_with("o4") => (Template::Gpt5, patches(172)),
        _ if name.starts_with('o') => (Template::Gpt5, tiles(75, 150)),
        Some((3 | 35, _) | (4, 0)) => (Template::Gpt4, tiles(85, 170)),
        Some((4, _)) if mini || nano => (Template::Gpt4o, patches(if nano { 246 } else { 162 })),
        Some((4, _)) | None => (Template::Gpt4o, tiles(85, 170)),
        Some((5, 0 | 1)) if mini || nano => (Template::Gpt5, patches(if nano { 150 } else { 120 })),
        Some((5, 0 | 1)) => (Template::Gpt5, tiles(70, 140)),
        Some(_) => (Template::Gpt5, Vision::Patches { side: 32, edge: 2048, most: 2500, percent: 120 }),
    }
}

fn claude(version: Option<(u8, u8)>) -> (Template, Vision) {
    let vision = |edge, most| Vision::Patches { side: 28, edge, most, percent: 100 };
    match version {
        Some(version) if version < (4, 5) => (Template::Claude3, vision(1568, 1568)),
        Some(version) if version < (4, 7) => (Template::Claude45, vision(1568, 1568)),
        _ => (Template::Claude47, vision(2576, 4784)),
    }
}

fn gemini(version: Option<(u8, u8)>) -> (Template, Vision) {
    match version {
        Some((2, 0)) => (Template::Gemini20, Vision::Crops),
        Some((1, _)) => (Template::Gemini20, Vision::Flat(258)),
        Some((2, _)) => (Template::Gemini25, Vision::Flat(258)),
        _ => (Template::Gemini3, Vision::Flat(1100)),
    }
}
