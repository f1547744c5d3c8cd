//! From TOML and from `--fault` words to checked scenarios, steps and faults.

mod expect;
mod format;
mod step;

use std::collections::HashSet;
use std::path::Path;

use format::ScenarioFile;
pub use format::schema;
use shmfault_engine::plan::MAX_FAULTS;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use self::step::StepNames;
use super::source::Source;
use super::{Action, Fault, Invalid, Ready, Scenario, Step};
use crate::faults::FaultReader;
use crate::options::{Backend, Isolation};
use crate::reading::{self, Flaw, Optional, items};
use crate::vocabulary::{self, number};

const MAX_STEPS: usize = 4096;
const MAX_PROFILES: usize = 64;
const PROFILE_KEYS: [&str; 3] = ["name", "description", "fault"];

/// Where faults come from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    /// What `from` is relative to.
    pub folder: &'a Path,
    pub profile: Option<&'a str>,
}

type Tables<'a> = Vec<Spanned<DeTable<'a>>>;

pub fn scenario(source: &Source, path: &Path) -> Result<Scenario, Invalid> {
    let invalid = |flaw| source.invalid(flaw);
    let (file, fault_tables) = reading::parse(&source.text).and_then(split).map_err(invalid)?;
    let mut scenario = without_faults(&file, source, path).map_err(invalid)?;
    let folder = scenario.folder.clone();
    let origin = Origin { folder: &folder, profile: None };
    scenario.add_faults(faults(fault_tables, source, origin, &scenario.steps).map_err(invalid)?)?;
    if let Some(extra) = items(&file.profile).get(MAX_PROFILES) {
        return Err(invalid(
            extra.flaw(format!("a file may name at most {MAX_PROFILES} profiles")),
        ));
    }
    for word in items(&file.profile) {
        // An error inside a profile file has its own place.
        scenario.add_profile_from(&folder, word.text()).map_err(|error| match error.place {
            Some(_) => error,
            None => invalid(word.flaw(error.message)),
        })?;
    }
    check_fault_ids(&scenario)?;
    Ok(scenario)
}

pub fn profile(source: &Source, origin: Origin<'_>) -> Result<Vec<Fault>, Invalid> {
    let read = || {
        let root = reading::parse(&source.text)?;
        if let Some(key) = root.get_ref().keys().find(|key| !is_profile_key(key.get_ref())) {
            let unknown = vocabulary::unknown("profile key", key.get_ref(), PROFILE_KEYS);
            return Err(Flaw::at(key.span().start, unknown));
        }
        let (_, tables) = split(root)?;
        if tables.is_empty() {
            return Err(Flaw::at(0, "a profile needs at least one [[fault]]"));
        }
        faults(tables, source, origin, &[])
    };
    read().map_err(|flaw| source.invalid(flaw))
}

pub fn is_profile(text: &str) -> bool {
    // Most files are scenarios, and need not be parsed twice.
    !text.contains("\n[[step]]\n")
        && is_small_enough(text)
        && DeTable::parse(text).map(Spanned::into_inner).is_ok_and(|root| {
            root.contains_key("fault") && root.keys().all(|key| is_profile_key(key.get_ref()))
        })
}

fn is_profile_key(key: &str) -> bool {
    PROFILE_KEYS.contains(&key)
}

/// Parts the tables of faults from the rest of the file.
fn split(mut root: Spanned<DeTable<'_>>) -> Result<(ScenarioFile, Tables<'_>), Flaw> {
    for (key, limit) in [("fault", MAX_FAULTS), ("step", MAX_STEPS)] {
        let Some(value) = root.get_ref().get(key) else { continue };
        let list = value.get_ref().as_array();
        let Some(list) = list.filter(|list| list.iter().all(|item| item.get_ref().is_table()))
        else {
            return Err(Flaw::at(value.span().start, format!("write each {key} as [[{key}]]")));
        };
        if let Some(extra) = list.get(limit) {
            let message = format!("a scenario may have at most {limit} {key}s");
            return Err(Flaw::at(extra.span().start, message));
        }
    }
    let mut tables = Vec::new();
    if let Some(DeValue::Array(list)) = root.get_mut().remove("fault").map(Spanned::into_inner) {
        for item in list {
            if let (span, DeValue::Table(table)) = (item.span(), item.into_inner()) {
                tables.push(Spanned::new(span, table));
            }
        }
    }
    Ok((reading::deserialize(root)?, tables))
}

fn without_faults(file: &ScenarioFile, source: &Source, path: &Path) -> Result<Scenario, Flaw> {
    let tables = file.step.as_deref().unwrap_or_default();
    if tables.is_empty() {
        return Err(Flaw::at(0, "a scenario needs at least one [[step]]"));
    }
    let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let texts = |list| items(list).iter().map(|word: &reading::Word| word.text().into()).collect();
    let leaks = file.expect.as_ref().and_then(|expect| expect.leaks.as_ref());
    Ok(Scenario {
        name: file.name.as_ref().map_or_else(stem, |name| name.text().into()),
        description: file.description.as_ref().map(|word| word.text().into()),
        tags: texts(&file.tags),
        file: Some(path.into()),
        folder: path.parent().unwrap_or(Path::new("")).into(),
        seed: file.seed.read(number::unsigned)?,
        isolation: file.isolation.read(isolation)?.unwrap_or_default(),
        backend: file.backend.read(backend)?.unwrap_or_default(),
        timeout: file.timeout.read(number::interval)?,
        env: step::environment(file.env.as_ref())?,
        requires: texts(&file.requires),
        faults: Vec::new(),
        steps: step::steps(tables, source)?,
        leaks: match leaks {
            Some(word) => Some(source.locate(word.offset, word.read(number::range)?)),
            None => None,
        },
    })
}

fn faults(
    tables: Tables<'_>,
    source: &Source,
    origin: Origin<'_>,
    steps: &[Step],
) -> Result<Vec<Fault>, Flaw> {
    let names = StepNames::of(steps);
    let find_step = |word: &str| names.find(word, steps);
    let reader = FaultReader::new(origin.folder, origin.profile, &find_step);
    let read = |table: Spanned<DeTable<'_>>| {
        // The line of `kind` tells a reader more than `[[fault]]` does.
        let start = table.get_ref().get("kind").map_or(table.span(), Spanned::span).start;
        let mut fault = reader.read(table)?;
        fault.place = Some(source.place(start));
        Ok(fault)
    };
    tables.into_iter().map(read).collect()
}

pub fn fault_in_words(line: &str, steps: &[Step]) -> Result<Fault, String> {
    let names = StepNames::of(steps);
    FaultReader::new(Path::new(""), None, &|word| names.find(word, steps)).read_words(line)
}

fn isolation(word: &str) -> Result<Isolation, String> {
    use Isolation::*;
    vocabulary::choose(
        "isolation",
        word,
        [("auto", Auto), ("namespaces", Namespaces), ("none", None)],
    )
}

fn backend(word: &str) -> Result<Backend, String> {
    use Backend::*;
    vocabulary::choose(
        "backend",
        word,
        [("auto", Auto), ("preload", Preload), ("seccomp", Seccomp)],
    )
}

/// A `never` with a misspelt id would always hold, and a step would wait for one in vain.
fn check_fault_ids(scenario: &Scenario) -> Result<(), Invalid> {
    let ids = || scenario.faults.iter().map(|fault| fault.id.as_str());
    let known: HashSet<&str> = ids().collect();
    let expects = scenario.steps.iter().map(|step| &step.expect);
    for pattern in expects.flat_map(|expect| expect.calls.iter().chain(&expect.never)) {
        if let Some(id) = pattern.value.fault_id().filter(|id| !known.contains(id)) {
            return Err(Invalid::at(
                pattern.place.clone(),
                vocabulary::unknown("fault", id, ids()),
            ));
        }
    }
    for step in &scenario.steps {
        match &step.action {
            Action::Resume { fault } => {
                let pauses = || scenario.faults.iter().filter(|it| it.is_pause()).map(|it| &*it.id);
                if !pauses().any(|id| id == fault) {
                    return Err(Invalid::at(
                        step.place.clone(),
                        vocabulary::unknown("pause", fault, pauses()),
                    ));
                }
            }
            Action::Run(program) => {
                for ready in &program.ready {
                    if let Ready::Fault(id) = &ready.value
                        && !known.contains(&**id)
                    {
                        return Err(Invalid::at(
                            ready.place.clone(),
                            vocabulary::unknown("fault", id, ids()),
                        ));
                    }
                }
            }
            Action::Kill { .. } | Action::Wait { .. } => {}
        }
    }
    Ok(())
}

/// Whether `text` can be parsed as TOML in reasonable memory.
pub fn is_small_enough(text: &str) -> bool {
    reading::check_size(text).is_ok()
}
