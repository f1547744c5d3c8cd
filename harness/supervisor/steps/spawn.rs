//! Starts a step's program, with the shim or under the tracer.

use std::ffi::{CString, OsStr, OsString, c_char};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use libc::{EACCES, EINVAL, EIO, ENOENT};
use rustix::pipe::PipeFlags;
use shmfault_engine::plan::{Features, Plan};
use shmfault_engine::region::RUN_VARIABLE;
use shmfault_shim::program::{self, Program as Kind};
use shmfault_shim::text::Text;

use super::child::{Child, Inheritance, Stage};
use crate::judge::Why;
use crate::os::process;
use crate::os::ptrace::Thread;
use crate::os::user::User;
use crate::scenario::{Program, shell};
use crate::supervisor::folder::RunFolder;
use crate::supervisor::job::Job;
use crate::supervisor::tracer::Tracer;

const SCRATCH_VARIABLE: &str = "SHMFAULT_TMP";

pub struct Started {
    pub pid: i32,
    /// Standard output and standard error, unless the run is transparent.
    pub pipes: [Option<File>; 2],
    /// The file that was executed.
    pub path: Vec<u8>,
    /// Why it is out of reach if no shim checks in. `None` if it is traced.
    pub why_it_may_escape: Option<Why>,
}

/// Why a program did not start: the errno, and what was being done.
pub struct NotStarted(pub i32, pub String);

/// `word` with `$SHMFAULT_TMP` replaced, as no shell sees it.
pub fn expand(job: &Job, word: &OsStr) -> OsString {
    let mut word = word.as_bytes().to_vec();
    for spelling in [format!("${{{SCRATCH_VARIABLE}}}"), format!("${SCRATCH_VARIABLE}")]
        .iter()
        .filter(|_| !job.options.transparent)
    {
        for at in memchr::memmem::rfind_iter(&word.clone(), spelling) {
            word.splice(at..at + spelling.len(), job.folder.scratch().into_os_string().into_vec());
        }
    }
    OsString::from_vec(word)
}

/// Where a step starts. It is empty for the current folder.
pub fn folder_of(job: &Job, program: &Program) -> PathBuf {
    let cwd = program.cwd.as_ref().map(|cwd| expand(job, cwd.as_os_str()));
    cwd.map_or(job.scenario.folder.clone(), |cwd| job.scenario.folder.join(cwd))
}

struct Environment(Vec<(OsString, OsString)>);

impl Environment {
    fn of(job: &Job, program: &Program, user: Option<&User>) -> Environment {
        let mut environment = Environment(job.environment.clone());
        for (name, value) in user
            .into_iter()
            .flat_map(|user| &user.environment)
            .chain(&job.scenario.env)
            .chain(&program.env)
        {
            environment.set(name, expand(job, value));
        }
        if !job.options.transparent {
            environment.set(SCRATCH_VARIABLE, job.folder.scratch());
        }
        if let (Some(folder), Some(search)) = (&job.options.tool_folder, environment.get("PATH")) {
            environment.set("PATH", [search, folder.as_os_str()].join(OsStr::new(":")));
        }
        environment
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_os_str())
    }

    fn set(&mut self, name: impl AsRef<OsStr>, value: impl Into<OsString>) {
        self.0.retain(|(other, _)| other != name.as_ref());
        self.0.push((name.as_ref().into(), value.into()));
    }
}

fn c_string(bytes: impl Into<Vec<u8>>) -> Result<CString, NotStarted> {
    CString::new(bytes).map_err(|_| NotStarted(EINVAL, "pass a NUL byte to a program".into()))
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}

/// The file that `name` stands for, as `env` would find it from `folder`.
fn find(name: &OsStr, search: Option<&OsStr>, folder: &Path) -> Result<PathBuf, i32> {
    if name.as_bytes().contains(&b'/') {
        return Ok(name.into());
    }
    let places = || {
        std::env::split_paths(search.unwrap_or("/bin:/usr/bin".as_ref()))
            .map(|place| place.join(name))
    };
    let is_runnable = |path: &PathBuf| {
        Text::<4096>::new()
            .push(folder.join(path).as_os_str().as_bytes())
            .is_some_and(|path| program::is_runnable(path.c_str()))
    };
    places().find(is_runnable).ok_or_else(|| {
        if !name.is_empty() && places().any(|path| folder.join(path).is_file()) {
            EACCES
        } else {
            ENOENT
        }
    })
}

pub fn start(
    job: &Job,
    plan: &Plan,
    step: usize,
    program: &Program,
    inheritance: Inheritance,
    tracer: Option<&mut Tracer>,
) -> Result<Started, NotStarted> {
    let always_traces = plan.head.features.has(Features::ALWAYS_TRACE);
    launch(job, &job.folder, always_traces, step, program, inheritance, |mut child, kind| {
        let mut why_it_may_escape = Some(Why::of(kind));
        let mut traced = None;
        if let Some(tracer) = tracer.filter(|_| kind.needs_tracer(plan)) {
            traced = child.run_traced(|pid| {
                why_it_may_escape = seize(tracer, pid, step, kind);
                why_it_may_escape.is_none()
            });
        }
        let pid = traced.map_or_else(|| child.run(), Ok)?;
        Ok(Born { pid, failure: child.failure, why_it_may_escape })
    })
}

/// Traces a process that is about to become a step's program. Says why not, if that fails.
pub fn seize(tracer: &mut Tracer, pid: i32, step: usize, kind: Kind) -> Option<Why> {
    let refusal = tracer.seize(pid, Thread(pid), step as u16).err()?;
    Some(tracer.why_untraced(kind, pid, &refusal))
}

/// Starts the command of a member of the shared machine whose files are in `run_folder`.
/// `introduction` is given the program's path and sort. It returns what the new process has to do
/// before its exec, by system calls alone.
pub fn start_member<F: Fn() -> Result<(), i32>>(
    job: &Job,
    run_folder: &RunFolder,
    always_traces: bool,
    program: &Program,
    inheritance: Inheritance,
    introduction: impl FnOnce(&[u8], Kind) -> F,
) -> Result<Started, NotStarted> {
    launch(job, run_folder, always_traces, 0, program, inheritance, |child, kind| {
        let introduce = introduction(child.path.as_bytes(), kind);
        let mut child = Child { before_exec: Some(&introduce), ..child };
        Ok(Born { pid: child.run()?, failure: child.failure, why_it_may_escape: None })
    })
}

/// A child that has become its program, or has failed to.
struct Born {
    pid: i32,
    failure: Option<(i32, Stage)>,
    why_it_may_escape: Option<Why>,
}

/// Prepares the child, and has `run` start it.
fn launch(
    job: &Job,
    run_folder: &RunFolder,
    always_traces: bool,
    step: usize,
    program: &Program,
    inheritance: Inheritance,
    run: impl FnOnce(Child, Kind) -> io::Result<Born>,
) -> Result<Started, NotStarted> {
    let user = program.user.as_deref().and_then(|name| job.users.get(name));
    let (mut environment, folder) = (Environment::of(job, program, user), folder_of(job, program));
    let mut argv: Vec<OsString> = program.argv.iter().map(|word| expand(job, word)).collect();
    if let (true, Some(script), Some(given)) =
        (program.is_script, argv.last_mut(), program.argv.last())
    {
        *script = shell::without_needless_shell(&given.to_string_lossy()).into();
    }
    let running = format!("run {}", crate::text::line(argv[0].as_bytes()));
    let path = find(&argv[0], environment.get("PATH"), &folder)
        .map_err(|errno| NotStarted(errno, running.clone()))?;
    let from_here = c_string(folder.join(&path).into_os_string().into_vec())?;

    let kind = Kind::at(&from_here);
    let executed = path.clone().into_os_string().into_vec();
    if kind != Kind::Foreign && !always_traces {
        let shim = run_folder.shim().into_os_string();
        let preloads = environment
            .get("LD_PRELOAD")
            .map_or(shim.clone(), |others| [&shim, others].join(OsStr::new(":")));
        environment.set("LD_PRELOAD", preloads);
    }
    environment.set(
        RUN_VARIABLE,
        [format!("{step}:").as_ref(), run_folder.region().as_os_str()].join(OsStr::new("")),
    );

    let streams =
        (!job.options.transparent).then(|| Streams::new(program.stdin.as_deref())).transpose();
    let streams = streams.map_err(|error| {
        NotStarted(error.raw_os_error().unwrap_or(EIO), "make the step's pipes".into())
    })?;
    let argv =
        argv.into_iter().map(|word| c_string(word.into_vec())).collect::<Result<Vec<_>, _>>()?;
    let entries = environment
        .0
        .iter()
        .map(|(name, value)| c_string([name.as_bytes(), b"=", value.as_bytes()].concat()));
    let (entries, executed) = (entries.collect::<Result<Vec<_>, _>>()?, c_string(executed)?);
    let child = Child {
        path: &executed,
        argv: pointers(&argv),
        shell_argv: [c"sh".as_ptr(), executed.as_ptr()]
            .into_iter()
            .chain(pointers(&argv[1..]))
            .collect(),
        environment: pointers(&entries),
        folder: c_string(folder.as_os_str().as_bytes())?,
        streams: streams.as_ref().map(|streams| streams.theirs.each_ref().map(AsRawFd::as_raw_fd)),
        user,
        inheritance,
        supervisor: process::own_pid(),
        gate: None,
        before_exec: None,
        failure: None,
    };
    let Born { pid, failure, why_it_may_escape } = run(child, kind).map_err(|error| {
        NotStarted(error.raw_os_error().unwrap_or(EIO), "start a process".into())
    })?;
    match failure {
        None => Ok(Started {
            pid,
            pipes: streams.map_or([None, None], |streams| streams.ours.map(Some)),
            path: path.into_os_string().into_vec(),
            why_it_may_escape,
        }),
        Some((errno, Stage::Folder)) => Err(NotStarted(
            errno,
            format!("enter {}", crate::text::line(folder.as_os_str().as_bytes())),
        )),
        Some((errno, Stage::User)) => Err(NotStarted(errno, "change user".into())),
        Some((errno, Stage::Program)) => Err(NotStarted(errno, running)),
    }
}

struct Streams {
    theirs: [OwnedFd; 3],
    ours: [File; 2],
}

impl Streams {
    fn new(input: Option<&[u8]>) -> io::Result<Streams> {
        let stdin = match input {
            None => File::open("/dev/null")?,
            Some(input) => {
                let mut file =
                    File::from(rustix::fs::memfd_create("stdin", rustix::fs::MemfdFlags::CLOEXEC)?);
                file.write_all(input).and_then(|()| file.rewind()).map(|()| file)?
            }
        };
        let pipe = || {
            let (ours, theirs) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
            rustix::io::ioctl_fionbio(&ours, true)?;
            // So that a step of another user can open /dev/stdout.
            rustix::fs::fchmod(&theirs, rustix::fs::Mode::from(0o666))?;
            io::Result::Ok((File::from(ours), theirs))
        };
        let (stdout, stderr) = (pipe()?, pipe()?);
        Ok(Streams { theirs: [stdin.into(), stdout.1, stderr.1], ours: [stdout.0, stderr.0] })
    }
}
