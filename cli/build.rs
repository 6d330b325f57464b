//! Builds the filter's module, which the binary embeds. `SLUICE_WASM=PATH` supplies a prebuilt one instead.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const TARGET: &str = "wasm32-wasip1";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    println!("cargo::rerun-if-env-changed=SLUICE_WASM");
    // Clippy links nothing, so it needs no module.
    if !cfg!(clippy)
        && let Err(error) = embed()
    {
        println!("cargo::error={error}");
    }
}

fn embed() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let package = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let workspace = package.parent().ok_or("the package is not in its workspace")?;
    let (module, sources) = match env::var_os("SLUICE_WASM").filter(|path| !path.is_empty()) {
        Some(path) => (workspace.join(&path), BTreeSet::from([workspace.join(&path)])),
        // From TARGET/PROFILE/build/PACKAGE/HASH/out, so that debug and release builds share one module.
        None => build(workspace, &out.ancestors().nth(5).unwrap_or(&out).join("filter"))?,
    };
    for source in sources {
        println!("cargo::rerun-if-changed={}", source.display());
    }
    fs::copy(&module, out.join("sluice.wasm")).map_err(|error| format!("cannot read {}: {error}", module.display()))?;
    Ok(())
}

/// Gives the module and the files that it is made from.
fn build(workspace: &Path, target_dir: &Path) -> Result<(PathBuf, BTreeSet<PathBuf>)> {
    let libraries = Command::new(env::var("RUSTC")?).args(["--print", "target-libdir", "--target", TARGET]).output()?;
    if !Path::new(String::from_utf8(libraries.stdout)?.trim()).exists() {
        return Err(format!("the filter needs Rust's {TARGET} target: run `rustup target add {TARGET}`").into());
    }

    let build = Command::new(env::var("CARGO")?)
        .current_dir(workspace)
        .args(["build", "--locked", "--package", "sluice-filter", "--profile", "wasm", "--target", TARGET])
        // The outer build holds the lock on its own folders, and its flags and wrapper are for the host.
        .env("CARGO_TARGET_DIR", target_dir)
        .env("CARGO_BUILD_BUILD_DIR", target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+simd128")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .stdout(io::stderr())
        .status()?;
    if !build.success() {
        eprintln!("the filter did not build");
        std::process::exit(1);
    }

    let module = target_dir.join(TARGET).join("wasm/sluice_filter.wasm");
    let rule = fs::read_to_string(module.with_extension("d"))?.replace("\\ ", "\0");
    let listed = rule.split_whitespace().skip(1).map(|path| PathBuf::from(path.replace('\0', " ")));
    let mut sources = BTreeSet::from([workspace.join("Cargo.lock")]);
    for source in listed.filter(|path| path.starts_with(workspace) && !path.starts_with(target_dir)) {
        let folders = source.ancestors().take_while(|folder| folder.starts_with(workspace));
        sources.extend(folders.map(|folder| folder.join("Cargo.toml")).filter(|manifest| manifest.exists()));
        sources.insert(source);
    }
    Ok((module, sources))
}
