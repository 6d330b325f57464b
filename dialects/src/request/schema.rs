//! Tool definitions and JSON schemas. Every model renders them its own way, so names, descriptions and choices count
//! as text and the syntax around them as parts.

use super::prompt::Part;
use super::scanner::Scanner;
use crate::json::{Result, Walk};

/// The parts that a schema's properties, descriptions, choices and other keywords count as.
type Parts = [Part; 4];
const TOOL: Parts = [Part::Property, Part::Description, Part::Choice, Part::Keyword];
const FORMAT: Parts = [Part::FormatProperty, Part::FormatDescription, Part::FormatChoice, Part::FormatKeyword];

impl Scanner<'_> {
    /// A list of tools, in any API's shape.
    pub fn tools(&mut self) -> Result {
        let start = self.prompt.mark();
        self.each(Self::tool)?;
        self.prompt.tool_bytes += self.prompt.bytes - start.bytes;
        Ok(())
    }

    fn tool(&mut self) -> Result {
        let before = self.prompt.checkpoint();
        let mut deferred = false;
        self.object(|scan, key| match key {
            "function" | "custom" | "functionDeclarations" | "function_declarations" | "tools" => scan.each(Self::tool),
            "name" => scan.text_of(Part::Tool),
            "description" => scan.text_of(Part::Description),
            "parameters" | "input_schema" | "parametersJsonSchema" | "parameters_json_schema" => scan.schema(&TOOL),
            "format" | "input_examples" => scan.data(),
            "cache_control" => scan.cache_control(),
            "defer_loading" => scan.source().map(|source| deferred = source == "true"),
            "type" => {
                let own = matches!(&*scan.word()?, "" | "function" | "custom" | "namespace");
                scan.provider_tool(!own);
                Ok(())
            }
            // Gemini names its own tools by key: `googleSearch: {}`.
            _ => {
                let is_object = scan.peek() == Some(b'{');
                scan.provider_tool(is_object && !key.starts_with("response"));
                if key.starts_with("response") || key == "output_schema" { scan.skip() } else { scan.tool_setting(key) }
            }
        })?;
        if deferred {
            self.prompt.roll_back(&before);
            self.prompt.hidden = true;
        }
        Ok(())
    }

    fn provider_tool(&mut self, present: bool) {
        self.prompt.hidden |= present;
        self.outline.needs.tools |= present;
    }

    pub fn cache_control(&mut self) -> Result {
        if self.source()? != "null" {
            self.prompt.mark_cached();
        }
        Ok(())
    }

    /// `"required"`, `{"type": "any"}` and the like.
    pub fn tool_choice(&mut self) -> Result {
        if self.peek() == Some(b'{') {
            return self.member("type", Self::tool_choice);
        }
        let forced = matches!(&*self.word()?, "required" | "any" | "tool" | "function");
        self.prompt.add(Part::ForcedTool, forced.into());
        Ok(())
    }

    /// OpenAI's `response_format` and `text.format`, and Anthropic's `output_config.format`.
    pub fn output_format(&mut self) -> Result {
        self.object(|scan, key| match key {
            "type" => scan.word().map(|name| scan.outline.needs.structured_output |= name.starts_with("json")),
            "json_schema" => scan.output_format(),
            "name" | "description" => scan.text(),
            "schema" => scan.output_schema(),
            _ => scan.skip(),
        })
    }

    pub fn output_schema(&mut self) -> Result {
        let present = self.peek() == Some(b'{');
        self.outline.needs.structured_output |= present;
        self.prompt.add(Part::Format, present.into());
        let start = self.prompt.mark();
        self.schema(&FORMAT)?;
        self.prompt.add(Part::FormatBytes, self.prompt.bytes - start.bytes);
        Ok(())
    }

    fn schema(&mut self, parts: &Parts) -> Result {
        let &[property, description, choice, keyword] = parts;
        self.object(|scan, key| match key {
            "description" | "title" => scan.text_of(description),
            "properties" | "$defs" | "definitions" => scan.object(|scan, _| {
                let name = scan.cursor().last_key();
                scan.prompt.add_text(name);
                scan.prompt.add(property, 1);
                scan.schema(parts)
            }),
            "enum" | "const" | "default" | "examples" => scan.each(|scan| {
                scan.prompt.add(choice, 1);
                scan.data()
            }),
            _ => scan.each(|scan| {
                scan.prompt.add(keyword, 1);
                scan.schema(parts)
            }),
        })
    }
}
