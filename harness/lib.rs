//! Reproduce shared-memory and CPU-accounting faults on demand, and judge how programs respond.

#[doc(hidden)]
pub mod model;
mod options;
pub mod outcome;
pub mod report;
pub mod run;
pub mod scenario;
pub mod suite;
pub mod text;
pub mod vocabulary;

pub use options::{Backend, Isolation, Options};
pub use outcome::Outcome;
pub use scenario::Scenario;
