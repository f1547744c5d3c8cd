//! The ways to make a scenario.

use std::ffi::OsString;
use std::path::Path;

use shmfault_engine::op::Ops;

use super::{Action, Expect, Invalid, Program, Scenario, Step};

/// A kind of fault.
#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    pub summary: &'static str,
    /// Its own keys, beside selectors and triggers.
    pub keys: &'static [&'static str],
    /// The calls that it selects among without `call`.
    pub calls: Ops,
}

pub const KINDS: &[Kind] = &[];

/// A built-in profile.
#[derive(Debug)]
pub struct Profile {
    pub name: &'static str,
    pub text: &'static str,
}

impl Profile {
    pub fn description(&self) -> String {
        String::new()
    }
}

pub const PROFILES: &[Profile] = &[];

/// The JSON Schema of scenario and profile files.
pub fn schema() -> serde_json::Value {
    serde_json::json!({})
}

/// Whether the file is well-formed TOML with faults and no steps.
pub fn is_profile_file(_path: impl AsRef<Path>) -> bool {
    false
}

/// Validates a profile file, and counts its faults.
pub fn check_profile(_path: impl AsRef<Path>) -> Result<usize, Invalid> {
    Ok(0)
}

impl Scenario {
    pub fn load(path: impl AsRef<Path>) -> Result<Scenario, Invalid> {
        Scenario::parse("", path.as_ref())
    }

    pub fn parse(_text: &str, _file: &Path) -> Result<Scenario, Invalid> {
        Err(Invalid::new("scenario files are not read yet"))
    }

    pub fn wrapping(argv: Vec<OsString>) -> Scenario {
        let action = Action::Run(Program { argv, ..Program::default() });
        let step =
            Step { id: "1".into(), place: None, action, timeout: None, expect: Expect::default() };
        Scenario { steps: vec![step], ..Scenario::default() }
    }

    pub fn add_fault(&mut self, _words: &str) -> Result<(), Invalid> {
        Err(Invalid::new("faults are not read yet"))
    }

    pub fn add_profile(&mut self, _name_or_path: &str) -> Result<(), Invalid> {
        Err(Invalid::new("profiles are not read yet"))
    }
}
