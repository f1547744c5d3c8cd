//! The ways to make a scenario, and to add faults to one.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::Path;

use shmfault_engine::plan::MAX_FAULTS;

use super::source::Source;
use super::{Action, Expect, Fault, Invalid, Program, Scenario, Step, read};
use crate::vocabulary::excerpt;

impl Scenario {
    /// Reads and checks a scenario file.
    pub fn load(path: impl AsRef<Path>) -> Result<Scenario, Invalid> {
        read::scenario(&Source::read(path.as_ref())?, path.as_ref())
    }

    /// Checks `text` as if it were in `file`, which gives the default name, the folder and places.
    pub fn parse(text: &str, file: &Path) -> Result<Scenario, Invalid> {
        read::scenario(&Source::new(text, file)?, file)
    }

    /// A scenario whose one step, with the id `1`, runs `argv`.
    pub fn wrapping(argv: Vec<OsString>) -> Scenario {
        let name = argv.first().map(|program| program.to_string_lossy().into_owned());
        let action = Action::Run(Program { argv, ..Program::default() });
        let step =
            Step { id: "1".into(), place: None, action, timeout: None, expect: Expect::default() };
        Scenario { name: name.unwrap_or_default(), steps: vec![step], ..Scenario::default() }
    }

    /// Adds a fault given as `KIND key=value ...`. Its `from` is relative to the current folder.
    pub fn add_fault(&mut self, words: &str) -> Result<(), Invalid> {
        let refuse = |why| Invalid::new(format!("in the fault `{}`: {why}", excerpt(words)));
        let fault = read::fault_in_words(words, &self.steps).map_err(refuse)?;
        self.add_faults(vec![fault])
    }

    /// Faults with an empty id become `error`, `error-2` and so on. An id never changes later, since
    /// call patterns and `shmfault ctl` refer to it.
    pub(super) fn add_faults(&mut self, mut added: Vec<Fault>) -> Result<(), Invalid> {
        if self.faults.len() + added.len() > MAX_FAULTS {
            return Err(Invalid::new(format!("a scenario may have at most {MAX_FAULTS} faults")));
        }
        let is_old = |id: &str| self.faults.iter().any(|fault| fault.id == id);
        let mut chosen = HashSet::new();
        for Fault { id, place, .. } in added.iter().filter(|fault| !fault.id.is_empty()) {
            if is_old(id) || !chosen.insert(id.clone()) {
                return Err(Invalid::at(place.clone(), format!("two faults have the id `{id}`")));
            }
        }
        let mut counts = HashMap::new();
        for fault in added.iter_mut().filter(|fault| fault.id.is_empty()) {
            let kind = fault.kind().name;
            let earlier = || self.faults.iter().filter(|old| old.kind().name == kind).count();
            let count = counts.entry(kind).or_insert_with(earlier);
            while fault.id.is_empty() || chosen.contains(&fault.id) || is_old(&fault.id) {
                *count += 1;
                fault.id = if *count == 1 { kind.into() } else { format!("{kind}-{count}") };
            }
        }
        self.faults.append(&mut added);
        Ok(())
    }
}
