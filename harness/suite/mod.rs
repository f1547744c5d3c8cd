//! Many scenarios: finding them, choosing among them, and running them side by side.

mod discover;
pub mod pool;
mod recognise;
mod runner;
mod select;

use std::path::{Path, PathBuf};

pub use runner::{Conclusion, Plan};
pub use select::{Selection, Shard};

use crate::scenario::{self, Invalid, Scenario};

/// The scenario files under some paths, all validated.
#[derive(Debug, Default)]
pub struct Suite {
    /// In the order of their real paths, which does not depend on how they were named.
    entries: Vec<Entry>,
    /// Added to every scenario.
    profiles: Vec<String>,
    /// Why files were refused. A suite with problems should not be run.
    pub problems: Vec<Invalid>,
    /// Valid files of faults without steps.
    pub profile_files: Vec<Source>,
    /// Found by searching, and by their content some other program's.
    pub foreign_files: Vec<PathBuf>,
}

/// A file to read.
#[derive(Debug)]
pub struct Source {
    pub path: PathBuf,
    /// Given by the user, not found by searching.
    pub named: bool,
}

/// Little is kept of a scenario, and it is read again when its turn comes: every run forks this
/// process, and so pays for its size.
#[derive(Debug)]
struct Entry {
    path: PathBuf,
    name: String,
    tags: Vec<String>,
    /// What came from a pipe cannot be read again.
    kept: Option<Box<Scenario>>,
}

impl Suite {
    /// Reads the files among `paths`, and the `*.toml` in the folders among them. Without paths it
    /// searches `scenarios` if there is one, else the current folder.
    pub fn load(paths: &[PathBuf], profiles: &[String]) -> Suite {
        let (sources, problems) = discover::find(paths);
        let mut suite = Suite { profiles: profiles.to_vec(), problems, ..Suite::default() };
        for source in sources {
            let is_file = source.path.is_file();
            match suite.read(&source.path) {
                Ok(scenario) => suite.entries.push(Entry {
                    path: source.path,
                    name: scenario.name.clone(),
                    tags: scenario.tags.clone(),
                    kept: (!is_file).then(|| Box::new(scenario)),
                }),
                Err(_) if is_file && scenario::is_profile_file(&source.path) => {
                    // A scenario with a misspelt `[[step]]` looks like a profile, but is no valid one.
                    match scenario::check_profile(&source.path) {
                        Ok(_) => suite.profile_files.push(source),
                        Err(problem) => suite.problems.push(problem),
                    }
                }
                Err(_) if !source.named && recognise::is_foreign(&source.path) => {
                    suite.foreign_files.push(source.path);
                }
                Err(problem) => suite.problems.push(recognise::with_advice(problem, &source.path)),
            }
        }
        suite
    }

    /// How many scenarios it has.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn read(&self, path: &Path) -> Result<Scenario, Invalid> {
        let mut scenario = Scenario::load(path)?;
        for profile in &self.profiles {
            scenario.add_profile(profile)?;
        }
        Ok(scenario)
    }
}
