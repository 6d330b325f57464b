//! What each prompt template costs, in tokens.

use sluice_governor::Api;
use sluice_tokens::Encoding;

use super::family::Template;
use crate::request::prompt::{Part, Prompt};

/// The syntax around the names, descriptions and choices of a schema.
#[derive(Clone, Copy, Debug)]
struct Schema {
    /// Once, if there is any schema of this use.
    preface: f64,
    each: f64,
    property: f64,
    description: f64,
    choice: f64,
    keyword: f64,
}

/// Schemas rendered as TypeScript types.
const TYPESCRIPT: Schema =
    Schema { preface: 14.0, each: 7.0, property: 4.0, description: 1.5, choice: 2.0, keyword: 0.0 };
/// Schemas shown as JSON.
const JSON: Schema = Schema { preface: 0.0, each: 15.0, property: 4.0, description: 5.0, choice: 2.5, keyword: 5.5 };
/// Schemas that only constrain decoding.
const UNSEEN: Schema = Schema { preface: 0.0, each: 0.0, property: 0.0, description: 0.0, choice: 0.0, keyword: 0.0 };

#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub encoding: Encoding,
    /// `encoding` is the model's own.
    pub public: bool,
    /// The model's tokens for each token of `encoding`.
    pub ratio: f64,
    /// More for each digit, where the model spends a whole token on one.
    pub digit: f64,
    pub caches_unasked: bool,
    pub page: f64,
    pub audio_second: f64,
    pub video_second: f64,
    request: f64,
    message: f64,

    tool_call: f64,
    tool_result: f64,
    member: f64,
    forced_tool: f64,
    thinking: f64,
    citations: f64,
    /// For each byte of this turn's reasoning, in plain and in encrypted form.
    thought: f64,
    signature: f64,
    tools: Schema,
    format: Schema,
    /// For each byte of an output schema's text: negative where the model never sees it.
    format_text: f64,
}

const GPT: Rules = Rules {
    encoding: Encoding::O200k,
    public: true,
    ratio: 1.0,
    digit: 0.0,
    caches_unasked: true,
    page: 500.0,
    audio_second: 10.0,
    video_second: 300.0,
    request: 3.0,
    message: 4.0,

    tool_call: 4.0,
    tool_result: 3.0,
    member: 3.0,
    forced_tool: 0.0,
    thinking: 0.0,
    citations: 0.0,

    thought: 0.0,
    signature: 0.0,
    tools: TYPESCRIPT,
    format: Schema { preface: 15.0, each: 0.0, property: 5.5, description: 4.0, choice: 3.0, keyword: 0.5 },
    format_text: 0.0,
};

const GPT_5: Rules = Rules { request: 2.0, tool_call: 11.0, ..GPT };

const CLAUDE: Rules = Rules {
    public: false,
    ratio: 1.12,
    caches_unasked: false,
    page: 2300.0,
    request: 4.0,
    message: 3.0,
    tool_call: 30.0,
    tool_result: 12.0,
    member: 14.0,
    forced_tool: 100.0,
    thinking: 29.0,
    citations: 560.0,
    thought: 0.25,
    tools: Schema { preface: 490.0, ..JSON },
    format: Schema { preface: 120.0, ..JSON },
    ..GPT
};

const GEMINI: Rules = Rules {
    public: false,
    ratio: 1.05,
    page: 258.0,
    audio_second: 32.0,
    request: 0.0,
    message: 1.0,
    digit: 0.5,
    tool_call: 7.0,
    tool_result: 7.0,
    member: 4.5,
    signature: 0.19,
    tools: Schema { each: 17.0, property: 3.0, description: 1.0, choice: 2.0, keyword: 1.0, ..UNSEEN },
    format: UNSEEN,
    format_text: -0.2,
    ..GPT
};

/// Open models, whose templates show tools as JSON.
const OPEN: Rules = Rules {
    public: false,
    ratio: 1.05,
    tool_call: 12.0,
    tool_result: 6.0,
    tools: Schema { preface: 100.0, ..JSON },
    format: UNSEEN,
    format_text: -0.2,
    ..GPT
};

impl Rules {
    pub fn of(template: Template, api: Api) -> Rules {
        let with_tools = |preface, rules: Rules| Rules { tools: Schema { preface, ..rules.tools }, ..rules };
        match template {
            Template::Gpt4 => Rules { encoding: Encoding::Cl100k, ..GPT },
            Template::Gpt4o => GPT,
            Template::Gpt5 if api == Api::Chat => with_tools(95.0, GPT_5),
            Template::Gpt5 => GPT_5,
            Template::GptOss => with_tools(40.0, Rules { request: 65.0, ..GPT }),
            Template::Claude3 => with_tools(300.0, Rules { forced_tool: 15.0, ..CLAUDE }),
            Template::Claude45 => CLAUDE,
            Template::Claude47 => Rules { ratio: 1.42, ..CLAUDE },
            Template::Gemini20 => {
                let bare = Schema { keyword: 0.8, ..UNSEEN };
                let calls = Rules { message: 0.0, tool_call: 0.0, tool_result: 0.0, member: 0.0, ..GEMINI };
                Rules { tools: bare, format: bare, format_text: 0.0, ..calls }
            }
            Template::Gemini25 => GEMINI,
            Template::Gemini3 => {
                let tools = Schema { each: 14.0, property: 6.0, description: 4.0, keyword: 3.0, ..GEMINI.tools };
                Rules { page: 560.0, audio_second: 25.0, video_second: 95.0, tools, ..GEMINI }
            }
            Template::Llama3 => Rules { request: 30.0, ..OPEN },
            Template::Llama4 => with_tools(640.0, OPEN),
            Template::Mistral => with_tools(10.0, Rules { digit: 0.5, request: 2.0, message: 2.0, ..OPEN }),
            Template::DeepSeek => with_tools(230.0, Rules { request: 2.0, message: 2.0, ..OPEN }),
            Template::Grok => with_tools(40.0, Rules { request: 180.0, ..OPEN }),
            Template::GrokOnAzure => with_tools(140.0, Rules { ratio: 1.0, request: 0.0, message: 3.0, ..OPEN }),
            Template::Qwen => Rules { digit: 0.5, ..OPEN },
            Template::Unknown => OPEN,
        }
    }

    /// All that the template adds to the text.
    pub fn framing(&self, prompt: &Prompt) -> f64 {
        let cost = |(part, tokens): (Part, f64)| prompt.amount(part) as f64 * tokens;
        let once = |part: Part, tokens: f64| if prompt.has(part) { tokens } else { 0.0 };
        let schema = |schema: Schema, parts: [Part; 5]| {
            let costs = [schema.each, schema.property, schema.description, schema.choice, schema.keyword];
            once(parts[0], schema.preface) + parts.into_iter().zip(costs).map(cost).sum::<f64>()
        };
        let conversation = [
            (Part::Message, self.message),
            (Part::LateTools, 80.0),
            (Part::FormatBytes, self.format_text),
            (Part::Name, 1.0),
            (Part::ToolCall, self.tool_call),
            (Part::ToolResult, self.tool_result),
            (Part::Member, self.member),
            (Part::Element, 1.0),
            (Part::TextDocument, 30.0),
            (Part::Thinking, self.thinking),
            (Part::Thought, self.thought),
            (Part::Signature, self.signature),
        ];
        let format =
            [Part::Format, Part::FormatProperty, Part::FormatDescription, Part::FormatChoice, Part::FormatKeyword];
        self.request
            + conversation.into_iter().map(cost).sum::<f64>()
            + once(Part::ForcedTool, self.forced_tool)
            + once(Part::Citations, self.citations)
            + schema(self.tools, [Part::Tool, Part::Property, Part::Description, Part::Choice, Part::Keyword])
            + schema(self.format, format)
    }
}
