//! Builds the three LD_PRELOAD libraries that the harness embeds.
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
    pin_versions(&wrapper, &target);
    for (feature, file) in
        [("export", "usual.so"), ("export-frequent", "frequent.so"), ("export-locks", "locks.so")]
    {
        build(&wrapper, &target, feature);
        let built = wrapper.join("target").join(&target).join("release/libwrapper.so");
        fs::copy(built, out.join(file)).expect("the shim was built");
    }
    // Cargo watches only what it compiled for the host, which may be less than the wrapper uses.
    for folder in [shmfault_shim::SOURCE_FOLDER, shmfault_engine::SOURCE_FOLDER] {
        println!("cargo::rerun-if-changed={folder}");
    }
}

/// Gives the wrapper the versions of this package's Cargo.lock.
///
/// The nested build is offline, and a project that depends on shmfault fetches the versions of its
/// own lock file instead. That file usually lies above the target folder, and is the next choice.
fn pin_versions(wrapper: &Path, target: &str) {
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets it"));
    let own_lock = wrapper.join("Cargo.lock");
    for folder in [package.as_path()].into_iter().chain(wrapper.ancestors().skip(1)) {
        let file = folder.join("Cargo.lock");
        let Ok(lock) = fs::read_to_string(&file) else { continue };
        fs::write(&own_lock, &lock).expect("OUT_DIR is writable");
        if resolves_to(&lock, wrapper, target) {
            println!("cargo::rerun-if-changed={}", file.display());
            return;
        }
    }
    // As after `cargo install` without `--locked`, which asks for the newest versions.
    println!("cargo::warning=no Cargo.lock fits, so the shim gets the newest crates at hand");
    let _ = fs::remove_file(own_lock);
}

/// Whether every crate that the wrapper needs is at hand in the version that `lock` names.
fn resolves_to(lock: &str, wrapper: &Path, target: &str) -> bool {
    let mut tree = cargo("tree", wrapper, target);
    let listed = tree.args(["--prefix", "none"]).output().expect("cargo can be run");
    let lock = lock.replace("\r\n", "\n");
    let is_locked = |line: &str| {
        let Some((name, rest)) = line.split_once(" v") else { return false };
        let version = rest.split(' ').next().unwrap_or_default();
        name == "wrapper" || lock.contains(&format!("name = {name:?}\nversion = {version:?}\n"))
    };
    listed.status.success() && String::from_utf8_lossy(&listed.stdout).lines().all(is_locked)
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
    let mut cargo = cargo("rustc", wrapper, target);
    cargo.arg("--release").arg("--target-dir").arg(wrapper.join("target"));
    cargo.args(["--features", &format!("shmfault-shim/{feature}"), "--"]);
    // Each import and each segment slows every exec, so there are no start files and no RELRO.
    cargo.args(["-Clink-args=-nostartfiles -Wl,-z,defs,-z,norelro,--as-needed -ldl -lc"]);
    let status = cargo.status().expect("cargo can be run");
    assert!(status.success(), "the shim could not be built");
}

/// A cargo command on the wrapper crate.
fn cargo(command: &str, wrapper: &Path, target: &str) -> Command {
    // The outer cargo has fetched all that this needs, as the shim is a build dependency.
    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"));
    cargo.args([command, "--quiet", "--color", "never", "--offline", "--target", target]);
    cargo.arg("--manifest-path").arg(wrapper.join("Cargo.toml"));
    // If the user has set one build folder for everything, the outer cargo holds its lock.
    cargo.env("CARGO_BUILD_BUILD_DIR", wrapper.join("target"));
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
    cargo
}
