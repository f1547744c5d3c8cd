//! Where in the target a call was made, for `explore`.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use shmfault_engine::message::{Frames, Message};

use super::mail;
use super::run::Run;
use super::symbol::{Symbol, errno, set_errno};

/// glibc's unwinder. musl has none, so its calls have no place.
static BACKTRACE: Symbol = Symbol::new("backtrace\0");
static IS_READY: AtomicBool = AtomicBool::new(false);

/// The first use loads a library, which a hook must not do.
pub fn prepare() {
    if BACKTRACE.resolve() {
        unwind();
        IS_READY.store(true, Relaxed);
    }
}

fn unwind() -> Frames {
    let (mut frames, errno) = (Frames::default(), errno());
    // SAFETY: the buffer has room for that many frames.
    unsafe { BACKTRACE.call([frames.as_mut_ptr() as usize, frames.len(), 0, 0, 0, 0]) };
    set_errno(errno);
    frames
}

/// The return addresses of the call in hand. The supervisor is shown each new stack at once, while
/// this process's mappings are still there to explain it.
#[inline(never)]
pub fn current(run: Run) -> Frames {
    static SHOWN: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];
    if !IS_READY.load(Relaxed) {
        return Frames::default();
    }
    let frames = unwind();
    let hash = frames.iter().fold(0, |hash, frame| shmfault_engine::trigger::draw(hash, *frame, 0));
    if SHOWN[hash as usize % SHOWN.len()].swap(hash, Relaxed) != hash {
        mail::exchange(run, &Message::Stack, |envelope| envelope.frames = frames, |_| ());
    }
    frames
}
