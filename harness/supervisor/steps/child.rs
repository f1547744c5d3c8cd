//! What a new process does between its birth and its exec.

use std::ffi::{CString, c_char, c_void};
use std::io;

use libc::*;
use rustix::process::{Resource, Rlimit};
use shmfault_shim::sys;

use crate::kernel::check;
use crate::kernel::signals::Signals;
use crate::kernel::user::User;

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
    pub failure: Option<(i32, Stage)>,
}

impl Child<'_> {
    pub(super) fn run(&mut self) -> io::Result<i32> {
        extern "C" fn entry(child: *mut c_void) -> i32 {
            // SAFETY: the thread that lent it is suspended until this process ends or is replaced.
            let child = unsafe { &mut *child.cast::<Child>() };
            child.failure = child.become_program().err();
            127
        }
        let mut stack = Vec::<u128>::with_capacity(4096);
        // SAFETY: the stack and `self` outlive the child's use of them, as CLONE_VFORK waits.
        check(unsafe {
            clone(
                entry,
                stack.as_mut_ptr().add(stack.capacity()).cast(),
                CLONE_VM | CLONE_VFORK | SIGCHLD,
                (self as *mut Child).cast(),
            )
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
