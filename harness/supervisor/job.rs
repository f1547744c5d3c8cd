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

use serde::{Deserialize, Serialize};

use super::folder::RunFolder;
use crate::options::{Backend, Isolation, Options};
use crate::os::user::User;
use crate::outcome::RunError;
use crate::scenario::{Action, Program, Scenario};
use crate::space::work::Work;
use crate::text;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub scenario: Scenario,
    /// With what the scenario asks for, where they left that open.
    pub options: Options,
    pub seed: u64,
    /// What to try now.
    pub isolation: Isolation,
    /// Whether an earlier run had namespaces, so that a lack of them will pass.
    pub namespaces_are_proven: bool,
    pub folder: RunFolder,
    pub environment: Vec<(OsString, OsString)>,
    /// By the steps' `user`.
    pub users: HashMap<String, User>,
    pub work: Work,
}

fn programs(scenario: &Scenario) -> impl Iterator<Item = &Program> {
    scenario.steps.iter().filter_map(|step| {
        if let Action::Run(program) = &step.action { Some(program) } else { None }
    })
}

impl Job {
    pub fn new(scenario: &Scenario, options: &Options) -> Result<Job, RunError> {
        if std::env::var_os(RUN_VARIABLE).is_some() {
            return Err(RunError::Usage(format!(
                "this process is itself under shmfault ({RUN_VARIABLE} is set), and runs do not nest: give all the faults to the outer one"
            )));
        }
        let mut options = options.clone();
        if options.isolation == Isolation::Auto {
            options.isolation = scenario.isolation;
        }
        if options.backend == Backend::Auto {
            options.backend = scenario.backend;
        }
        super::shared::check(&options)?;
        // A profile is still of use without one of its faults, which the summary then names.
        if options.backend == Backend::Seccomp
            && let Some(what) = scenario
                .faults
                .iter()
                .filter(|it| it.profile.is_none())
                .find_map(|it| it.needs_shim())
        {
            return Err(RunError::Usage(format!(
                "the seccomp back end cannot deliver `{what}`; leave out `--backend seccomp`, and use a dynamically linked program"
            )));
        }
        let mut users = HashMap::new();
        for name in programs(scenario).filter_map(|program| program.user.as_deref()) {
            // Only root can change user. For anyone else, a step's `user` says "not as root".
            if rustix::process::geteuid().is_root() && !users.contains_key(name) {
                let user = User::find(name).ok_or_else(|| {
                    RunError::Usage(format!("there is no user `{}`", text::line(name)))
                })?;
                users.insert(name.to_owned(), user);
            }
        }
        let work = work_of(scenario);
        let hides_tmpdir = std::env::var_os("TMPDIR")
            .is_some_and(|folder| Path::new(&folder) == Path::new(SHM_FOLDER));
        let isolation = match options.isolation {
            Isolation::Namespaces if work.has_step_at_top => {
                return Err(RunError::Usage(format!(
                    "the working folder is {SHM_FOLDER} itself, which namespaces would replace: use `--isolation none`"
                )));
            }
            // A wrapped command stays on the user's machine.
            Isolation::Auto if options.transparent || work.has_step_at_top || hides_tmpdir => {
                Isolation::None
            }
            isolation => isolation,
        };
        Ok(Job {
            scenario: scenario.clone(),
            seed: seed(scenario, &options)?,
            options,
            isolation,
            namespaces_are_proven: false,
            folder: RunFolder::choose()?,
            environment: std::env::vars_os().collect(),
            users,
            work,
        })
    }
}

fn work_of(scenario: &Scenario) -> Work {
    let here = std::env::current_dir().unwrap_or_default().join(&scenario.folder);
    let mut folders = Vec::new();
    let mut files: Vec<PathBuf> =
        std::env::var_os("TMPDIR").map(PathBuf::from).into_iter().collect();
    for program in programs(scenario) {
        let folder = program.cwd.as_ref().map_or(here.clone(), |cwd| here.join(cwd));
        let Some((name, arguments)) = program.argv.split_first() else { continue };
        files.extend(find_program(name, scenario).map(|path| folder.join(path)));
        // An argument directly in /dev/shm names an object. One in a folder there names work.
        let is_in_subfolder = |path: &&Path| {
            path.strip_prefix(SHM_FOLDER).is_ok_and(|rest| rest.components().count() > 1)
        };
        files.extend(arguments.iter().map(Path::new).filter(is_in_subfolder).map(PathBuf::from));
        if folder != here {
            folders.push(folder);
        }
    }
    Work::of(&here, &folders, &files)
}

/// Straight from the kernel: setting up a generator would cost each run more than its few draws.
pub(super) fn random() -> Result<u64, RunError> {
    getrandom::u64().map_err(RunError::cannot("draw a random number"))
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

fn find_program(name: &OsStr, scenario: &Scenario) -> Option<PathBuf> {
    let own = scenario.env.iter().find(|(name, _)| name == "PATH").map(|(_, value)| value.clone());
    let search = own.or_else(|| std::env::var_os("PATH"));
    let mut found = Text::new();
    let path = program::find(name.as_bytes(), search.as_deref().map(OsStr::as_bytes), &mut found)?;
    Some(OsStr::from_bytes(path.to_bytes()).into())
}
