//! The part of shmfault that decides. It runs inside targets, so it never allocates, locks or
//! makes a system call.
//!
//! A back end turns what it caught into a [`call::Call`] and hands it to [`intercept::intercept`],
//! which applies the [`plan::Plan`] and counts in the [`region::Live`] part of the shared region.
#![no_std]

pub mod bytes;
pub mod call;
pub mod glob;
pub mod intercept;
pub mod mail;
pub mod op;
pub mod plan;
pub mod region;
pub mod trigger;

/// Where this crate's source lies, for the build script that compiles it into the shim.
pub const SOURCE_FOLDER: &str = env!("CARGO_MANIFEST_DIR");
