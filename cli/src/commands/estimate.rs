//! `sluice estimate`.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use sluice_dialects::{Family, Request, Route};
use sluice_governor::Kind;
use sluice_governor::policy::LARGEST_BODY;
use sluice_tokens::Counter;

#[derive(clap::Args)]
pub struct Args {
    /// The kind of provider that would serve the request.
    #[arg(long, default_value = "openai", value_parser = kinds())]
    kind: Kind,
    /// The request's path, which tells its API.
    #[arg(long, default_value = "/v1/chat/completions")]
    path: String,
    /// Count for this model, in place of the request's profile or deployment name.
    #[arg(long)]
    model: Option<String>,
}

fn kinds() -> impl TypedValueParser<Value = Kind> {
    PossibleValuesParser::new(Kind::ALL.map(Kind::name)).try_map(|name| serde_json::from_value(name.into()))
}

pub fn run(args: Args) -> Result<()> {
    let Route::Call(call) = Route::of("POST", &args.path).context("--path")? else {
        bail!("--path: this path takes no body");
    };
    let mut body = Vec::new();
    std::io::stdin().take(LARGEST_BODY + 1).read_to_end(&mut body)?;
    ensure!(body.len() as u64 <= LARGEST_BODY, "the body is larger than {} MiB", LARGEST_BODY >> 20);

    let mut request = Request::scan(&call, &body)?;
    let model = args.model.unwrap_or_else(|| request.outline.model.clone());
    let estimate = request.estimate(Family::of(args.kind, &model), &mut Counter::default());
    let report = json!({
        "model": model,
        "input_tokens": estimate.input_tokens,
        "certain_tokens": estimate.certain_tokens,
        "character_tokens": estimate.character_tokens,
        "cacheable_tokens": estimate.cacheable_tokens,
        "hidden_input": estimate.hidden_input,
        "output_cap": request.outline.output_cap,
        "choices": request.outline.choices,
    });
    crate::print(format!("{report}\n"))
}
