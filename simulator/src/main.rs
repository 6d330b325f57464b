//! The provider and the load driver as a command.

use std::io::read_to_string;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use sluice_simulator::{load, server};

const USAGE: &str = "usage: sluice-simulator [CONFIG.json]      serve, and print the address
       sluice-simulator load [PLAN.json]   send traffic, and print a report
Without a file, the JSON is read from standard input.";

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [flag] if flag == "--help" || flag == "-h" => println!("{USAGE}"),
        [command, file @ ..] if command == "load" => {
            println!("{}", serde_json::to_string_pretty(&load::run(read_json(file)?).await?)?);
        }
        file => {
            let provider = server::start(read_json(file)?).await?;
            println!("{}", provider.address());
            std::future::pending::<()>().await;
        }
    }
    Ok(())
}

fn read_json<T: DeserializeOwned>(file: &[String]) -> Result<T> {
    let text = match file {
        [] => read_to_string(std::io::stdin())?,
        [path] => std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?,
        _ => bail!(USAGE),
    };
    Ok(serde_json::from_str(&text)?)
}
