//! Ctrl-C.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::event::{EventfdFlags, eventfd};

static CAUGHT: AtomicI32 = AtomicI32::new(0);
/// Becomes readable, and stays so. Supervisors inherit it.
static ALARM: OnceLock<Option<OwnedFd>> = OnceLock::new();

/// From now on SIGINT, SIGTERM and SIGHUP end this process's runs cleanly instead of killing it.
/// A transparent run needs none of this: it passes signals on to its command.
pub fn catch() {
    extern "C" fn on_signal(signal: i32) {
        CAUGHT.store(signal, Relaxed);
        if let Some(alarm) = alarm() {
            let _ = rustix::io::write(alarm, &1u64.to_ne_bytes());
        }
    }
    if ALARM
        .get_or_init(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok())
        .is_none()
    {
        return;
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler does only what a handler may.
        unsafe {
            // `nohup` has asked that a hang-up be ignored.
            if libc::signal(signal, on_signal as *const () as usize) == libc::SIG_IGN
                && signal == libc::SIGHUP
            {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}

/// The signal that was caught, if one was.
pub fn caught() -> Option<i32> {
    Some(CAUGHT.load(Relaxed)).filter(|signal| *signal != 0)
}

pub fn alarm() -> Option<BorrowedFd<'static>> {
    ALARM.get()?.as_ref().map(AsFd::as_fd)
}
