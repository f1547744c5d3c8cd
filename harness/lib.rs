//! Reproduce shared-memory and CPU-accounting faults on demand, and judge how programs respond.
//!
//! [`Run`] starts a command or a scenario on a simulated machine that misbehaves, and [`Assert`]
//! checks what came of it. No `shmfault` binary has to be installed.
//!
//! ```
//! use shmfault::Run;
//!
//! Run::command("ipcmk")
//!     .env("LC_ALL", "C")
//!     .args(["--shmem", "4096"])
//!     .fault("error call=shmget errno=ENOSPC")
//!     .assert()
//!     .exit(1)
//!     .stderr_contains("No space left on device")
//!     .fired("error", 1);
//! ```
//!
//! A pass means that the fault was felt. If it never fired, or the program was out of its reach, the
//! assertion panics and says why. The run's processes and objects are gone when it ends.
//!
//! For several steps, use [`Run::file`] or [`Run::toml`] and [`Assert::passed`]. [`Run::outcome`]
//! gives the whole [`Outcome`] without panicking. Below these lie [`Scenario`], [`Options`] and
//! [`run::execute`], which the command line uses too.

mod api;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod explore;
mod faults;
mod judge;
mod options;
mod os;
pub mod outcome;
mod reading;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod run;
#[cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, reason = "parts serve `cli`"))]
pub mod scenario;
mod space;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod suite;
mod supervisor;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod vocabulary;

pub use api::{Assert, Error, Run};
pub use options::{Backend, Isolation, Options};
pub use outcome::Outcome;
pub use scenario::Scenario;

#[cfg(doctest)]
#[doc = include_str!("../docs/rust-api.md")]
struct ManualExamples;
