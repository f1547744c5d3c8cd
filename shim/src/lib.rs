//! The part of shmfault that intercepts.
//!
//! [`preload`] is the LD_PRELOAD library. The other modules read calls and programs, and serve the
//! tracer too. All of it may run in a signal handler, in a vfork child or inside an
//! allocator, so it never allocates, takes no lock and leaves `errno` alone.
//!
//! The hooks are written out here and not with the redhook crate, whose `hook!` can deadlock when a
//! signal handler calls the hooked function, and which brings in std, so musl programs cannot load it.
#![no_std]

pub mod arch;
pub mod locate;
pub mod preload;
pub mod program;
pub mod request;
pub mod shapes;
pub mod sys;
pub mod text;

/// Where this crate's source lies, for the build script that compiles it into the shim.
pub const SOURCE_FOLDER: &str = env!("CARGO_MANIFEST_DIR");
