//! Generates Rust from the contract. `protox` parses it, so there is no `protoc` to install.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=sluice");
    let descriptors = protox::compile(["sluice/v1/quota.proto", "sluice/v1/standby.proto"], ["."])?;
    let mut config = prost_build::Config::new();
    #[cfg(feature = "tonic")]
    config.service_generator(tonic_prost_build::configure().service_generator());
    Ok(config.compile_fds(descriptors)?)
}
