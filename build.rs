//! Builds the two LD_PRELOAD libraries that the harness embeds.
//!
//! They cannot be workspace members: `cargo install` installs no cdylib, and a no_std cdylib does
//! not survive feature unification with the rest. So a wrapper crate is written and built here.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const WRAPPER: &str = r#"#![no_std]
extern crate shmfault_shim;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    shmfault_shim::preload::abort()
}
"#;

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let target = env::var("TARGET").expect("cargo sets TARGET");
    let wrapper = out.join("wrapper");
    fs::create_dir_all(&wrapper).expect("OUT_DIR is writable");
    fs::write(wrapper.join("lib.rs"), WRAPPER).expect("OUT_DIR is writable");
    fs::write(wrapper.join("Cargo.toml"), manifest()).expect("OUT_DIR is writable");
    // An earlier lock may name versions that are no longer in cargo's cache.
    let _ = fs::remove_file(wrapper.join("Cargo.lock"));
    for (feature, file) in [("export", "usual.so"), ("export-frequent", "frequent.so")] {
        build(&wrapper, &target, feature);
        let built = wrapper.join("target").join(&target).join("release/libwrapper.so");
        fs::copy(built, out.join(file)).expect("the shim was built");
    }
    shorten_start_up();
    // Cargo watches only what it compiled for the host, which may be less than the wrapper uses.
    for folder in [shmfault_shim::SOURCE_FOLDER, shmfault_engine::SOURCE_FOLDER] {
        println!("cargo::rerun-if-changed={folder}");
    }
}

/// Every wrapped command waits for the binary to load. Relocating it and loading the unwinder as a
/// library of its own are a tenth of what `run` adds.
fn shorten_start_up() {
    let features = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    if env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu")
        && !features.contains("crt-static")
    {
        println!("cargo::rustc-link-arg-bins=-no-pie");
        println!("cargo::rustc-link-arg-bins=-Wl,--whole-archive,-lgcc_eh,--no-whole-archive");
    }
}

fn manifest() -> String {
    let (shim, engine) = (shmfault_shim::SOURCE_FOLDER, shmfault_engine::SOURCE_FOLDER);
    format!(
        r#"[workspace]

[package]
name = "wrapper"
edition = "2024"

[lib]
path = "lib.rs"
crate-type = ["cdylib"]

[dependencies]
shmfault-shim = {{ path = {shim:?} }}

[patch.crates-io]
shmfault-engine = {{ path = {engine:?} }}

[profile.release]
opt-level = "s"
panic = "abort"
lto = true
codegen-units = 1
strip = true
"#
    )
}

fn build(wrapper: &Path, target: &str, feature: &str) {
    // The outer cargo has fetched all that this needs, as the shim is a build dependency.
    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"));
    cargo.args(["rustc", "--quiet", "--release", "--offline", "--target", target]);
    cargo.arg("--manifest-path").arg(wrapper.join("Cargo.toml"));
    cargo.arg("--target-dir").arg(wrapper.join("target"));
    // If the user has set one build folder for everything, the outer cargo holds its lock.
    cargo.env("CARGO_BUILD_BUILD_DIR", wrapper.join("target"));
    cargo.args(["--features", &format!("shmfault-shim/{feature}"), "--"]);
    // Each import and each segment slows every exec, so there are no start files and no RELRO.
    cargo.args(["-Clink-args=-nostartfiles -Wl,-z,defs,-z,norelro,--as-needed -ldl -lc"]);
    // The outer build's flags, lints and profile (sanitisers, coverage) must not reach the shim.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.ends_with("RUSTFLAGS")
            || text.starts_with("CARGO_PROFILE_")
            || text.starts_with("RUSTC_W")
        {
            cargo.env_remove(&name);
        }
    }
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "");
    let status = cargo.status().expect("cargo can be run");
    assert!(status.success(), "the shim could not be built");
}
