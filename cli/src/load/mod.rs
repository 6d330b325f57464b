//! From a policy file and the environment to a checked policy.

mod caps;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use sluice_governor::spec::MAX_POLICY_BYTES;
use sluice_governor::{Policy, Spec};

pub const DEFAULT_FILE: &str = "sluice.yaml";

/// The `-c` option.
#[derive(clap::Args)]
pub struct PolicyFile {
    /// The policy, in YAML or JSON.
    #[arg(short = 'c', long = "config", value_name = "FILE", default_value = DEFAULT_FILE)]
    pub path: PathBuf,
}

/// Reads and checks a policy. Limits that the environment overrides are noted on standard error.
pub fn policy(path: &Path) -> Result<Policy> {
    let text = read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let policy = Spec::read(&text).and_then(|mut spec| {
        for note in caps::apply(&mut spec, variable) {
            eprintln!("note: {note}");
        }
        Policy::new(spec).map_err(|error| error.located_in(&text))
    });
    policy.with_context(|| path.display().to_string())
}

fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_POLICY_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8 text; save it as UTF-8"))
}

/// A variable of the environment. A blank one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The variables that the filter needs and this environment lacks.
pub fn unset_variables(policy: &Policy) -> Vec<&str> {
    policy.spec.env_names().into_iter().filter(|name| variable(name).is_none()).collect()
}
