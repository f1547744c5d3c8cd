//! Threads for the supervisor. It is forked from a process in which another thread may have held
//! one of std's own locks, so it starts threads through libc, which is ready for that.

use std::ffi::c_void;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

const STACK_SIZE: usize = 1 << 20;
/// `EX_SOFTWARE`.
const PANICKED: i32 = 70;

/// Runs `work`, and ends the process if it panics: targets would wait for ever on a supervisor that
/// has lost a thread, while the harness cleans up after one that has died.
pub fn exit_on_panic(work: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(work)).is_err() {
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(PANICKED) }
    }
}

/// Locks `mutex` even if a thread has panicked while holding it: that panic is the error to report.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a detached thread.
pub fn spawn<F: FnOnce() + Send + 'static>(work: F) -> io::Result<()> {
    extern "C" fn run<F: FnOnce()>(work: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` gave up this box to this thread.
        exit_on_panic(unsafe { Box::from_raw(work.cast::<F>()) });
        std::ptr::null_mut()
    }
    // SAFETY: the attributes are initialised before use, and the box goes to the new thread.
    let errno = unsafe {
        let (mut thread, mut attributes) = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, STACK_SIZE);
        libc::pthread_attr_setdetachstate(&mut attributes, libc::PTHREAD_CREATE_DETACHED);
        libc::pthread_create(
            &mut thread,
            &attributes,
            run::<F>,
            Box::into_raw(Box::new(work)).cast(),
        )
    };
    if errno == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) }
}
