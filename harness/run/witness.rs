//! Tells a signal that was sent to this process from one that was sent to its whole process group.
//!
//! A wrapped command is in that group, and has the second sort already. The kernel does not say
//! which sort a signal is. So a witness stands in the group: a process that blocks all signals and
//! does nothing. A signal that is pending there too has been sent to all.

use std::ffi::c_void;

use libc::{CLONE_FILES, CLONE_FS, CLONE_VM, PR_SET_NAME, PR_SET_PDEATHSIG, SIGKILL};
use shmfault_shim::sys;

use crate::os::process;
use crate::os::signals::Signals;

pub struct Witness {
    /// Negative if none could be started.
    pid: i32,
    _stack: Vec<u128>,
}

extern "C" fn stand_by(parent: *mut c_void) -> i32 {
    // SAFETY: the calls take plain numbers and a C string. They are raw, as `errno` is the parent's.
    unsafe {
        let _ = sys::call(libc::SYS_prctl, [PR_SET_PDEATHSIG as usize, SIGKILL as usize]);
        let _ =
            sys::call(libc::SYS_prctl, [PR_SET_NAME as usize, c"shm-witness".as_ptr() as usize]);
        while sys::call(libc::SYS_getppid, []) == Ok(parent as usize) {
            let _ = sys::call(libc::SYS_ppoll, [0; 4]);
        }
    }
    0
}

impl Witness {
    /// This thread must have all signals blocked, as the witness inherits that.
    pub fn start() -> Witness {
        let mut stack = Vec::<u128>::with_capacity(1024);
        // SAFETY: the witness uses only its stack, which is kept until it has been reaped.
        let pid = unsafe {
            let top = stack.as_mut_ptr().add(stack.capacity());
            let parent = process::own_pid() as usize as *mut c_void;
            libc::clone(stand_by, top.cast(), CLONE_VM | CLONE_FILES | CLONE_FS, parent)
        };
        Witness { pid, _stack: stack }
    }

    /// The signals that the group has got since the last time that this was asked.
    pub fn take(&mut self) -> Signals {
        let blocked = Signals::ALL.set_blocked();
        let old = std::mem::replace(self, Witness::start());
        blocked.set_blocked();
        process::Status::of(old.pid).map(|status| status.signals("ShdPnd")).unwrap_or_default()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if self.pid > 0 && process::signal(self.pid, SIGKILL).is_ok() {
            // SAFETY: it takes plain numbers, and no status is asked for.
            unsafe { libc::waitpid(self.pid, std::ptr::null_mut(), libc::__WALL) };
        }
    }
}
