//! What a new process does between its birth and its exec.

use std::ffi::{CString, c_char, c_void};
use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use libc::*;
use rustix::process::{Resource, Rlimit};
use shmfault_shim::sys;

use crate::os::ptrace::{self, Change, Stop, Thread};
use crate::os::signals::Signals;
use crate::os::user::User;
use crate::os::{check, process};

const STACK_LEN: usize = 4096;

/// What the supervisor changed in itself, and a program gets back as the harness had it.
#[derive(Clone, Copy)]
pub struct Inheritance {
    pub mask: Signals,
    pub group: i32,
    pub ignores_children: bool,
    pub open_files: Rlimit,
    pub umask: u32,
}

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Folder,
    User,
    Program,
}

/// All that the child needs. It shares the supervisor's memory until its exec, which spares a copy
/// of the page tables and of the supervisor's attaches, so it only makes system calls.
pub(super) struct Child<'a> {
    pub path: &'a CString,
    pub argv: Vec<*const c_char>,
    /// For a file that the kernel cannot execute, which is then taken for a script.
    pub shell_argv: Vec<*const c_char>,
    pub environment: Vec<*const c_char>,
    pub folder: CString,
    pub streams: Option<[i32; 3]>,
    pub user: Option<&'a User>,
    pub inheritance: Inheritance,
    pub supervisor: i32,
    /// The child waits until this is set.
    pub gate: Option<&'static AtomicU32>,
    /// Called just before the exec, which an errno prevents. It may only make system calls.
    pub before_exec: Option<&'a dyn Fn() -> Result<(), i32>>,
    pub failure: Option<(i32, Stage)>,
}

impl Child<'_> {
    /// Returns once the child has become its program, or has failed to.
    pub(super) fn run(&mut self) -> io::Result<i32> {
        let mut stack = Vec::with_capacity(STACK_LEN);
        // SAFETY: CLONE_VFORK waits until the child is done with the stack and with `self`.
        unsafe { self.clone_onto(&mut stack, CLONE_VFORK) }
    }

    /// Like [`Child::run`], but `seize` gets the child first. `None` if it could not be traced.
    pub(super) fn run_traced(&mut self, seize: impl FnOnce(i32) -> bool) -> Option<i32> {
        static GATE: AtomicU32 = AtomicU32::new(0);
        GATE.store(0, Release);
        self.gate = Some(&GATE);
        let mut stack = Vec::with_capacity(STACK_LEN);
        // SAFETY: this function waits until the child has executed its program or has ended.
        let pid = unsafe { self.clone_onto(&mut stack, 0) };
        let is_seized = pid.as_ref().is_ok_and(|pid| seize(*pid));
        if let (Ok(pid), false) = (&pid, is_seized) {
            let _ = process::signal(*pid, SIGKILL);
        }
        GATE.store(is_seized.into(), Release);
        let _ = sys::futex_wake(&GATE);
        let child = Thread(*pid.as_ref().unwrap_or(&0));
        while pid.is_ok() {
            match ptrace::peek(Some(child), true) {
                Ok(Some((_, Change::Stopped(Stop::Signal(signal))))) => child.resume(signal),
                Ok(Some((_, Change::Stopped(stop)))) if stop != Stop::Exec => child.resume(0),
                _ => break,
            }
        }
        self.gate = None;
        if pid.is_ok() && !is_seized {
            child.reap();
        }
        is_seized.then_some(child.0)
    }

    /// # Safety
    /// Neither the stack nor `self` may be used until the child has executed its program or has ended.
    unsafe fn clone_onto(&mut self, stack: &mut Vec<u128>, flags: i32) -> io::Result<i32> {
        extern "C" fn entry(child: *mut c_void) -> i32 {
            // SAFETY: see `clone_onto`.
            let child = unsafe { &mut *child.cast::<Child>() };
            while let Some(gate) = child.gate.filter(|gate| gate.load(Acquire) == 0) {
                let _ = sys::futex_wait(gate, 0, &sys::to_timespec(100_000_000));
                if std::os::unix::process::parent_id() as i32 != child.supervisor {
                    return 127;
                }
            }
            child.failure = child.become_program().err();
            127
        }
        // SAFETY: passed on to the caller.
        check(unsafe {
            let top = stack.as_mut_ptr().add(stack.capacity());
            clone(entry, top.cast(), CLONE_VM | SIGCHLD | flags, (self as *mut Child).cast())
        })
    }

    fn become_program(&self) -> Result<(), (i32, Stage)> {
        let at = |stage| move |errno| (errno, stage);
        // SAFETY: these calls take plain numbers, or pointers into `self`. Ids are set by raw calls,
        // as libc's would set those of the supervisor's threads too.
        unsafe {
            let mut mask = self.inheritance.mask;
            if let Some(streams) = self.streams {
                (0..).zip(streams).for_each(|(number, stream)| _ = dup2(stream, number));
                setpgid(0, 0);
                (1..=SIGRTMAX()).for_each(|number| _ = signal(number, SIG_DFL));
                mask = Signals::default();
            } else {
                if self.inheritance.group != 0 {
                    setpgid(0, self.inheritance.group);
                }
                if self.inheritance.ignores_children {
                    signal(SIGCHLD, SIG_IGN);
                }
            }
            let _ = rustix::process::setrlimit(Resource::Nofile, self.inheritance.open_files);
            umask(self.inheritance.umask);
            if !self.folder.is_empty() {
                sys::call(SYS_chdir, [self.folder.as_ptr() as usize]).map_err(at(Stage::Folder))?;
            }
            if let Some(user) = self.user {
                sys::call(SYS_setgroups, [user.groups.len(), user.groups.as_ptr() as usize])
                    .and_then(|_| sys::call(SYS_setgid, [user.gid as usize]))
                    .and_then(|_| sys::call(SYS_setuid, [user.uid as usize]))
                    .map_err(at(Stage::User))?;
            }
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            if getppid() != self.supervisor {
                return Err((ESRCH, Stage::Program));
            }
            self.before_exec.map_or(Ok(()), |call| call()).map_err(at(Stage::Program))?;
            mask.set_blocked();
            let exec = |path: *const c_char, argv: &[_]| {
                sys::call(
                    SYS_execve,
                    [path as usize, argv.as_ptr() as usize, self.environment.as_ptr() as usize],
                )
            };
            let failed = exec(self.path.as_ptr(), &self.argv);
            if failed == Err(ENOEXEC) {
                exec(c"/bin/sh".as_ptr(), &self.shell_argv)
            } else {
                failed
            }
            .map(drop)
            .map_err(at(Stage::Program))
        }
    }
}
