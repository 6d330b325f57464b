//! `sluice init`.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sluice_governor::{Kind, Policy};
use sluice_sidecar::ClientKey;

use crate::load::{self, variable};

/// Where each provider's own SDK looks for its key. The first that is set wins.
const KEY_VARIABLES: [(Kind, &[&str]); 10] = [
    (Kind::OpenAi, &["OPENAI_API_KEY"]),
    (Kind::Azure, &["AZURE_OPENAI_API_KEY"]),
    (Kind::Anthropic, &["ANTHROPIC_API_KEY"]),
    (Kind::Gemini, &["GEMINI_API_KEY", "GOOGLE_API_KEY"]),
    (Kind::Groq, &["GROQ_API_KEY"]),
    (Kind::OpenRouter, &["OPENROUTER_API_KEY"]),
    (Kind::Mistral, &["MISTRAL_API_KEY"]),
    (Kind::Cerebras, &["CEREBRAS_API_KEY"]),
    (Kind::DeepSeek, &["DEEPSEEK_API_KEY"]),
    (Kind::Xai, &["XAI_API_KEY"]),
];
const AZURE_ENDPOINT: &str = "AZURE_OPENAI_ENDPOINT";

#[derive(clap::Args)]
pub struct Args {
    /// The policy to write. It must not exist yet.
    #[arg(default_value = load::DEFAULT_FILE)]
    file: PathBuf,
}

pub fn run(Args { file }: Args) -> Result<()> {
    let providers: String = KEY_VARIABLES.into_iter().filter_map(|(kind, names)| provider(kind, names)).collect();
    let known = KEY_VARIABLES.map(|(_, names)| names[0]).join(", ");
    ensure!(!providers.is_empty(), "found no provider key in the environment; set one of {known}");

    let ClientKey { secret, sha256 } = ClientKey::mint()?;
    let text = format!(
        "\
# Each provider serves all its models, and its limits are learned from its replies.
# To state them, add for example `models: {{gpt-4o-mini: {{rpm: 500, tpm: 200k}}}}` beside `keys`.
providers:
{providers}
# Who may call. `sluice key new` makes more keys.
tenants:
  main:
    api_keys:
      first:
        sha256: {sha256}
"
    );
    Policy::parse(&text).context("the environment gives no valid policy")?;
    let name = file.display();
    File::create_new(&file)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot create {name}"))?;
    crate::print(format!(
        "Wrote {name}. Start the gateway with `sluice up -c {name}`.\n\
         Callers use the base URL http://127.0.0.1:8080/v1 and this key, which is shown only this once:\n\n  {secret}\n"
    ))
}

fn provider(kind: Kind, names: &[&str]) -> Option<String> {
    let key = names.iter().find(|name| variable(name).is_some())?;
    let url = match (kind, variable(AZURE_ENDPOINT)) {
        (Kind::Azure, Some(url)) => format!("    url: {}\n", json!(url)),
        (Kind::Azure, None) => {
            eprintln!("warning: Azure is left out, because {AZURE_ENDPOINT} is not set");
            return None;
        }
        _ => String::new(),
    };
    Some(format!("  {}:\n{url}    keys: [{key}]\n", kind.name()))
}
