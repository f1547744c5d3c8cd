//! What a supervisor is given. Whatever needs a lock or may be refused is settled here, before the
//! fork.

use std::collections::HashMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use shmfault_engine::call::SHM_FOLDER;
use shmfault_engine::region::RUN_VARIABLE;
use shmfault_shim::program;
use shmfault_shim::text::Text;

use super::RunError;
use super::folder::RunFolder;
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
    /// The entries of /dev/shm that hold the user's work.
    pub kept: Vec<Vec<u8>>,
}

pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// HOME and its kin.
    pub environment: Vec<(OsString, OsString)>,
}

fn programs(scenario: &Scenario) -> impl Iterator<Item = &Program> {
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
        let (kept, isolation) = match (work_under_shm(scenario), options.isolation) {
            (Some(kept), isolation) => (kept, isolation),
            (None, Isolation::Namespaces) => {
                return Err(RunError::Usage(format!(
                    "the working folder is {SHM_FOLDER} itself, which namespaces would replace: use `--isolation none`"
                )));
            }
            (None, _) => (Vec::new(), Isolation::None),
        };
        let hides_tmpdir = std::env::var_os("TMPDIR")
            .is_some_and(|folder| Path::new(&folder) == Path::new(SHM_FOLDER));
        let isolation =
            if hides_tmpdir && isolation == Isolation::Auto { Isolation::None } else { isolation };
        Ok(Job {
            scenario,
            options,
            seed: options.seed.or(scenario.seed).unwrap_or_else(|| rand::random::<u32>().into()),
            isolation,
            namespaces_are_proven: false,
            folder: RunFolder::choose()?,
            environment: std::env::vars_os().collect(),
            users,
            kept,
        })
    }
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

/// The entries of /dev/shm in which the working folder, TMPDIR, a program or a script lies. `None`
/// if the work is done in /dev/shm itself.
fn work_under_shm(scenario: &Scenario) -> Option<Vec<Vec<u8>>> {
    let here = std::env::current_dir().unwrap_or_default().join(&scenario.folder);
    let mut folders = vec![here.clone()];
    let mut files: Vec<PathBuf> =
        std::env::var_os("TMPDIR").map(PathBuf::from).into_iter().collect();
    for program in programs(scenario) {
        let folder = program.cwd.as_ref().map_or(here.clone(), |cwd| here.join(cwd));
        let (name, arguments) = program.argv.split_first()?;
        files.extend(find_program(name, scenario).map(|path| folder.join(path)));
        // An argument directly in /dev/shm names an object. One in a folder there names work.
        let is_in_subfolder = |path: &&Path| {
            path.strip_prefix(SHM_FOLDER).is_ok_and(|rest| rest.components().count() > 1)
        };
        files.extend(arguments.iter().map(Path::new).filter(is_in_subfolder).map(PathBuf::from));
        folders.extend((folder != here).then_some(folder));
    }
    let device = |path: &Path| rustix::fs::stat(path).ok().map(|status| status.st_dev);
    let shm_device = device(SHM_FOLDER.as_ref());
    let top = |path: &PathBuf| {
        let real = (device(path) == shm_device).then(|| path.canonicalize().ok())??;
        Some(real.strip_prefix(SHM_FOLDER).ok()?.iter().next().map(|top| top.as_bytes().to_vec()))
    };
    let mut kept = folders.iter().filter_map(top).collect::<Option<Vec<_>>>()?;
    kept.extend(files.iter().filter_map(top).flatten());
    kept.sort();
    kept.dedup();
    Some(kept)
}

impl User {
    /// A user by name, or by a number, which need not be in the user database.
    fn find(name: &str) -> Option<User> {
        let (number, name) = (name.parse::<u32>().ok(), CString::new(name).ok()?);
        let (mut strings, mut groups, mut group_count) = (vec![0; 16 << 10], vec![0; 1024], 1024);
        // SAFETY: the buffers are as long as they are said to be, and outlive the entry that points into them.
        unsafe {
            let (mut entry, mut found): (libc::passwd, _) =
                (std::mem::zeroed(), std::ptr::null_mut());
            match number {
                Some(uid) => libc::getpwuid_r(
                    uid,
                    &mut entry,
                    strings.as_mut_ptr(),
                    strings.len(),
                    &mut found,
                ),
                None => libc::getpwnam_r(
                    name.as_ptr(),
                    &mut entry,
                    strings.as_mut_ptr(),
                    strings.len(),
                    &mut found,
                ),
            };
            if found.is_null() {
                return number.map(|uid| User {
                    uid,
                    gid: uid,
                    groups: Vec::new(),
                    environment: Vec::new(),
                });
            }
            libc::getgrouplist(entry.pw_name, entry.pw_gid, groups.as_mut_ptr(), &mut group_count);
            groups.truncate(group_count as usize);
            let value =
                |text| OsStr::from_bytes(std::ffi::CStr::from_ptr(text).to_bytes()).to_owned();
            let environment =
                [("HOME", entry.pw_dir), ("USER", entry.pw_name), ("LOGNAME", entry.pw_name)];
            let environment = environment.map(|(name, text)| (name.into(), value(text))).into();
            Some(User { uid: entry.pw_uid, gid: entry.pw_gid, groups, environment })
        }
    }
}
