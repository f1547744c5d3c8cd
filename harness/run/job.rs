//! What a supervisor is given. Whatever needs a lock or may be refused is settled here, before the
//! fork.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use shmfault_engine::call::SHM_FOLDER;
use shmfault_engine::region::RUN_VARIABLE;
use shmfault_shim::program;
use shmfault_shim::text::Text;

use super::folder::RunFolder;
use super::work::{self, Work};
use super::{RunError, random};
use crate::kernel::user::User;
use crate::scenario::{Action, Program, Scenario};
use crate::{Backend, Isolation, Options, seccomp, text};

pub struct Job<'a> {
    pub scenario: &'a Scenario,
    pub options: &'a Options,
    pub seed: u64,
    pub isolation: Isolation,
    /// Whether an earlier run had namespaces, so that a lack of them will pass.
    pub namespaces_are_proven: bool,
    pub folder: RunFolder,
    pub environment: Vec<(OsString, OsString)>,
    /// By the steps' `user`.
    pub users: HashMap<&'a str, User>,
    pub work: Work,
}

pub(super) fn programs(scenario: &Scenario) -> impl Iterator<Item = &Program> {
    scenario.steps.iter().filter_map(|step| {
        if let Action::Run(program) = &step.action { Some(program) } else { None }
    })
}

impl<'a> Job<'a> {
    pub fn new(scenario: &'a Scenario, options: &'a Options) -> Result<Job<'a>, RunError> {
        if std::env::var_os(RUN_VARIABLE).is_some() {
            return Err(RunError::Usage(format!(
                "this process is itself under shmfault ({RUN_VARIABLE} is set), and runs do not nest: give all the faults to the outer one"
            )));
        }
        if options.backend == Backend::Seccomp {
            seccomp::refuse_undeliverable(&scenario.faults)?;
        }
        let mut users = HashMap::new();
        for name in programs(scenario).filter_map(|program| program.user.as_deref()) {
            // Only root can change user. For anyone else, a step's `user` says "not as root".
            if rustix::process::geteuid().is_root() && !users.contains_key(name) {
                let user = User::find(name).ok_or_else(|| {
                    RunError::Usage(format!("there is no user `{}`", text::line(name)))
                })?;
                users.insert(name, user);
            }
        }
        let work = work::under_shm(scenario);
        let hides_tmpdir = std::env::var_os("TMPDIR")
            .is_some_and(|folder| Path::new(&folder) == Path::new(SHM_FOLDER));
        let isolation = match options.isolation {
            Isolation::Namespaces if work.has_step_at_top => {
                return Err(RunError::Usage(format!(
                    "the working folder is {SHM_FOLDER} itself, which namespaces would replace: use `--isolation none`"
                )));
            }
            Isolation::Auto if work.has_step_at_top || hides_tmpdir => Isolation::None,
            isolation => isolation,
        };
        Ok(Job {
            scenario,
            options,
            seed: seed(scenario, options)?,
            isolation,
            namespaces_are_proven: false,
            folder: RunFolder::choose()?,
            environment: std::env::vars_os().collect(),
            users,
            work,
        })
    }
}

/// The one that was given, or else one that is short enough to type.
pub fn seed(scenario: &Scenario, options: &Options) -> Result<u64, RunError> {
    options.seed.or(scenario.seed).map_or_else(|| Ok(random()? >> 32), Ok)
}

/// Why the scenario has to be skipped.
pub fn missing_requirement(scenario: &Scenario) -> Option<String> {
    let is_missing = |required: &&String| match required.contains('/') {
        true => !scenario.folder.join(required).exists(),
        false => find_program(required.as_ref(), scenario).is_none(),
    };
    scenario
        .requires
        .iter()
        .find(is_missing)
        .map(|missing| format!("needs {}", text::line(missing)))
}

pub(super) fn find_program(name: &OsStr, scenario: &Scenario) -> Option<PathBuf> {
    let own = scenario.env.iter().find(|(name, _)| name == "PATH").map(|(_, value)| value.clone());
    let search = own.or_else(|| std::env::var_os("PATH"));
    let mut found = Text::new();
    let path = program::find(name.as_bytes(), search.as_deref().map(OsStr::as_bytes), &mut found)?;
    Some(OsStr::from_bytes(path.to_bytes()).into())
}
