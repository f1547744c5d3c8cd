//! Follows the target's children: each program gets the shim or the seccomp filter, whichever
//! reaches it, and the supervisor hears of it so that none escapes unnoticed.

use core::ffi::CStr;

use libc::*;
use shmfault_engine::mail::Topic;
use shmfault_engine::plan::Features;

use super::environment::{Environment, Wanted};
use super::run::Run;
use super::symbol::{Convention, Real};
use super::{hooks, mail, mappings, paths, pointers, quick, trap};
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
            Named::Path(path) => Some(found.push(pointers::string(path)?)?.c_str()),
            Named::Searched(name) => {
                program::find(pointers::string(name)?, Environment::current().get("PATH"), found)
            }
            Named::At(folder, path) => {
                let path = pointers::string(path)?;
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

fn announce(run: Run, pid: i32, path: &CStr, program: Program, trap_errno: i32) {
    mail::send(run, Topic::Exec, |message| {
        (message.value, message.args.cmd, message.errno) = (pid.into(), program as i32, trap_errno);
        message.set_text(path.to_bytes());
    });
}

/// Replaces this process. `words[environment_at]` is the environment.
fn exec(real: Real, mut words: Words, named: Named, environment_at: usize) -> usize {
    let (environment, mut found) = (Environment(words[environment_at]), Text::new());
    let Some(run) = Run::current().filter(|_| environment.is_readable()) else {
        return real.call(words);
    };
    let mut shim = !run.has(Features::ALWAYS_TRAP);
    let path = named.find(run, &mut found);
    if let Some(path) = path {
        if let Some(errno) = paths::refusal_to_enter(run, path.to_bytes()) {
            return Convention::Int.fail(errno);
        }
        let program = Program::at(path);
        let trapped = if program.needs_trap(&run.plan) { trap::install(run) } else { Ok(()) };
        announce(run, sys::ask(SYS_getpid), path, program, trapped.err().unwrap_or(0));
        // Its loader would complain about the shim on the target's standard error.
        shim &= program != Program::Foreign;
    }
    quick::forget_current_folder();
    let failed = environment.adjusted(run, Wanted { shim, launch: None }, |environment| {
        words[environment_at] = environment.0;
        real.call(words)
    });
    if path.is_some() {
        mail::send(run, Topic::ExecFailed, |_| {});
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

/// Nothing of the shim's runs between `posix_spawn`'s fork and its exec. So a program that needs the
/// filter is started by way of a small dynamic one, in which the shim takes over: see [`launch`].
fn spawn(real: Real, mut words: Words, named: Named) -> usize {
    let (environment, mut found, mut own_pid) = (Environment(words[5]), Text::new(), 0);
    let Some(run) = Run::current().filter(|_| environment.is_readable()) else {
        return real.call(words);
    };
    let path = named.find(run, &mut found);
    if let Some(errno) = path.and_then(|path| paths::refusal_to_enter(run, path.to_bytes())) {
        return Convention::Code.fail(errno);
    }
    let mut program = path.map_or(Program::Dynamic, Program::at);
    let launch = path.filter(|_| program.needs_trap(&run.plan)).map(CStr::to_bytes);
    if launch.is_some() {
        (words[1], program) =
            (run.plan.text(run.plan.head.launcher).as_ptr() as usize, Program::Dynamic);
    }
    if words[0] == 0 {
        words[0] = &raw mut own_pid as usize;
    }
    let result = environment.adjusted(
        run,
        Wanted { shim: program != Program::Foreign, launch },
        |environment| {
            words[5] = environment.0;
            real.call(words)
        },
    );
    if let (Ok(_), Some(path)) = (Convention::Code.read(result), path) {
        // SAFETY: the real call has stored the child's id there.
        announce(run, unsafe { *(words[0] as *const pid_t) }, path, program, 0);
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
    own.adjusted(run, Wanted { shim: true, launch: None }, |adjusted| {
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
        mail::send(run, Topic::Fork, |_| {});
    }
    real.call(words)
}

/// Becomes `program`, with this process's own arguments. A NUL follows `program`.
pub fn launch(program: &[u8]) -> ! {
    if let Some(argv) = own_arguments() {
        execv(program.as_ptr() as usize, argv);
    }
    loop {
        // SAFETY: it only ends the process, with the status of a program that cannot be run.
        let _ = unsafe { sys::call(SYS_exit_group, [126]) };
    }
}

/// An `argv` made from /proc/self/cmdline, as a constructor is not given one on every libc.
fn own_arguments() -> Option<usize> {
    // The kernel accepts at most 6 MiB of arguments, their pointers included.
    const ROOM: usize = 6 << 20;
    let memory = sys::map_new(0, 2 * ROOM, PROT_READ | PROT_WRITE).ok()?;
    // SAFETY: the memory is fresh and zeroed, and the two halves do not overlap.
    let (text, argv) = unsafe {
        let pointers = core::slice::from_raw_parts_mut(
            (memory + ROOM) as *mut usize,
            ROOM / size_of::<usize>(),
        );
        (core::slice::from_raw_parts_mut(memory as *mut u8, ROOM), pointers)
    };
    let len = sys::read_at(sys::open(c"/proc/self/cmdline", O_RDONLY).ok()?, text, 0).ok()?;
    for (pointer, argument) in
        argv.iter_mut().zip(text.get(..len)?.split_inclusive(|byte| *byte == 0))
    {
        *pointer = argument.as_ptr() as usize;
    }
    Some(memory + ROOM)
}
