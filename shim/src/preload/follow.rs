//! Follows the target's children: each program gets the shim or the tracer, whichever
//! reaches it, and the supervisor hears of it so that none escapes unnoticed.

use core::ffi::CStr;

use libc::*;
use shmfault_engine::message::Message;
use shmfault_engine::plan::Features;

use super::environment::Environment;
use super::run::Run;
use super::symbol::{Convention, Real};
use super::{hooks, mail, mappings, paths, pointers, quick, small_shm};
use crate::arch::Words;
use crate::locate::Locator;
use crate::program::{self, Program};
use crate::sys;
use crate::text::Text;

/// How a call names the program.
#[derive(Clone, Copy)]
enum Named {
    Path(usize),
    Searched(usize),
    /// By a descriptor, and a path from there that may be empty.
    At(i32, usize),
}

impl Named {
    fn find(self, run: Run, found: &mut Text) -> Option<&CStr> {
        match self {
            // SAFETY: the string belongs to the call under way.
            Named::Path(path) => Some(found.push(unsafe { pointers::string(path) }?)?.c_str()),
            Named::Searched(name) => {
                // SAFETY: the string belongs to the call under way.
                program::find(
                    unsafe { pointers::string(name) }?,
                    Environment::current().get("PATH"),
                    found,
                )
            }
            Named::At(folder, path) => {
                // SAFETY: the string belongs to the call under way.
                let path = unsafe { pointers::string(path) }?;
                if !path.starts_with(b"/") {
                    found.push(Locator { plan: &run.plan, thread: None }.link(folder)?.bytes())?;
                    found.push(if path.is_empty() { b"" } else { b"/" })?;
                }
                Some(found.push(path)?.c_str())
            }
        }
        .filter(|path| sys::access(path.as_ptr() as usize, X_OK).is_ok())
    }
}

/// The shim, libc and the region take about half of this.
const LEAST_ADDRESS_SPACE: u64 = 16 << 20;

/// How the run reaches a program that is about to be started.
struct Reach {
    program: Program,
    has_shim: bool,
    is_traced: bool,
}

impl Reach {
    /// Has the tracer stand by, if the program needs it.
    fn prepare(run: Run, path: Option<&CStr>) -> Reach {
        let program = path.map_or(Program::Dynamic, Program::at);
        // A sandbox may have hidden the shim.
        let can_load = sys::access(run.plan.text(run.plan.head.shim).as_ptr() as usize, R_OK)
            .is_ok()
            && sys::address_space_limit() >= LEAST_ADDRESS_SPACE;
        let is_traced = program.is_served_by_tracer(&run.plan)
            || program == Program::Dynamic && !can_load && !run.has(Features::NEVER_TRACE);
        if let Some(path) = path.filter(|_| is_traced) {
            mail::send(run, Message::TraceNextProgram { path: path.to_bytes() });
        }
        // A loader that cannot load the shim would complain on the target's standard error.
        Reach { program, has_shim: can_load && program != Program::Foreign, is_traced }
    }

    /// Has the supervisor expect the shim to check in.
    fn announce(&self, run: Run, pid: i32, path: Option<&CStr>) {
        if let Some(path) = path.filter(|_| !self.is_traced) {
            mail::send(
                run,
                Message::Exec { pid, path: path.to_bytes(), program: self.program as u8 },
            );
        }
    }
}

/// Replaces this process. `words[environment_at]` is the environment.
fn exec(real: Real, mut words: Words, named: Named, environment_at: usize) -> usize {
    let environment = Environment(words[environment_at]);
    let Some(run) = Run::current().filter(|_| environment.is_readable()) else {
        return real.call(words);
    };
    let mut found = Text::new();
    let path = named.find(run, &mut found);
    if let Some(errno) = path.and_then(|path| paths::refusal_to_enter(run, path.to_bytes())) {
        return Convention::Int.fail(errno);
    }
    small_shm::check_room();
    let reach = Reach::prepare(run, path);
    reach.announce(run, sys::pid(), path);
    quick::forget_current_folder();
    let failed = environment.adjusted(run, reach.has_shim, |environment| {
        words[environment_at] = environment.0;
        real.call(words)
    });
    if path.is_some() {
        mail::send(run, Message::ExecFailed);
    }
    failed
}

pub fn execve(real: Real, words: Words) -> usize {
    exec(real, words, Named::Path(words[0]), 2)
}

pub fn execvpe(real: Real, words: Words) -> usize {
    exec(real, words, Named::Searched(words[0]), 2)
}

pub fn fexecve(real: Real, words: Words) -> usize {
    // glibc refuses a null environment here, which the other calls take for an empty one.
    if words[2] == 0 {
        return real.call(words);
    }
    exec(real, words, Named::At(words[0] as i32, c"".as_ptr() as usize), 2)
}

pub fn execveat(real: Real, words: Words) -> usize {
    exec(real, words, Named::At(words[0] as i32, words[1]), 3)
}

pub extern "C" fn execv(path: usize, argv: usize) -> usize {
    execve(Real::Function(&hooks::execve::NEXT), [path, argv, Environment::current().0, 0, 0, 0])
}

pub extern "C" fn execvp(name: usize, argv: usize) -> usize {
    execvpe(Real::Function(&hooks::execvpe::NEXT), [name, argv, Environment::current().0, 0, 0, 0])
}

/// The environment follows the null that ends `argv`.
pub extern "C" fn execle(path: usize, argv: usize) -> usize {
    let mut arguments = (0..).map_while(|index| pointers::word(argv + index * size_of::<usize>()));
    let environment = arguments.find(|argument| *argument == 0).and_then(|_| arguments.next());
    execve(Real::Function(&hooks::execve::NEXT), [path, argv, environment.unwrap_or(0), 0, 0, 0])
}

fn spawn(real: Real, mut words: Words, named: Named) -> usize {
    let environment = Environment(words[5]);
    let Some(run) = Run::current().filter(|_| environment.is_readable()) else {
        return real.call(words);
    };
    let mut found = Text::new();
    let path = named.find(run, &mut found);
    if let Some(errno) = path.and_then(|path| paths::refusal_to_enter(run, path.to_bytes())) {
        return Convention::Code.fail(errno);
    }
    let reach = Reach::prepare(run, path);
    let mut child = 0;
    if words[0] == 0 {
        words[0] = &raw mut child as usize;
    }
    let result = environment.adjusted(run, reach.has_shim, |environment| {
        words[5] = environment.0;
        real.call(words)
    });
    if Convention::Code.read(result).is_ok() {
        // SAFETY: the real call has stored the child's id there.
        reach.announce(run, unsafe { *(words[0] as *const pid_t) }, path);
    }
    result
}

pub fn posix_spawn(real: Real, words: Words) -> usize {
    spawn(real, words, Named::Path(words[1]))
}

pub fn posix_spawnp(real: Real, words: Words) -> usize {
    spawn(real, words, Named::Searched(words[1]))
}

/// The handler of `system` and `popen`, which give the shell this process's own environment.
pub fn shell(real: Real, words: Words) -> usize {
    let (Some(run), own) = (Run::current(), Environment::current()) else {
        return real.call(words);
    };
    own.adjusted(run, true, |adjusted| {
        if adjusted.0 == own.0 {
            return real.call(words);
        }
        adjusted.install();
        let result = real.call(words);
        own.install();
        result
    })
}

/// The handler of `fork`. The leak model has to know that a child inherits attaches.
pub fn fork(real: Real, words: Words) -> usize {
    let is_attached = || mappings::all().any(|entry| entry.facts().segment.is_some());
    if let Some(run) = Run::current().filter(|run| run.has(Features::FORKS) && is_attached()) {
        mail::send(run, Message::Fork);
    }
    real.call(words)
}
