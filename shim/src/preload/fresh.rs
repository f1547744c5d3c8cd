//! Keeps the files that stand in for /proc text fresh for readers that open once and rewind.

use core::sync::atomic::Ordering::Relaxed;

use shmfault_engine::message::Message;

use super::mail;
use super::run::Run;
use super::symbol::Real;
use crate::arch::Words;
use crate::sys;

/// The handler of `lseek`.
#[inline(always)]
pub fn seek(real: Real, words: Words) -> usize {
    if words[1] == 0 && words[2] as i32 == libc::SEEK_SET {
        before_reading_from_start(|| words[0] as i32);
    }
    real.pass_on(words)
}

/// The handler of `fseek`.
#[inline(always)]
pub fn seek_stream(real: Real, words: Words) -> usize {
    if words[1] == 0 && words[2] as i32 == libc::SEEK_SET {
        rewind(real, words)
    } else {
        real.pass_on(words)
    }
}

/// The handler of `rewind`.
#[inline(always)]
pub fn rewind(real: Real, words: Words) -> usize {
    before_reading_from_start(|| descriptor_of(words[0]));
    real.pass_on(words)
}

/// The handler of `fsetpos`. In every libc a position begins with its offset.
pub fn set_position(real: Real, words: Words) -> usize {
    if Run::current().is_some_and(serves_texts) && super::pointers::word(words[1]) == Some(0) {
        return rewind(real, words);
    }
    real.pass_on(words)
}

/// The handler of `pread` and `preadv`.
#[inline(always)]
pub fn read_at(real: Real, words: Words) -> usize {
    if words[3] == 0 {
        before_reading_from_start(|| words[0] as i32);
    }
    real.pass_on(words)
}

/// The descriptor of a stdio stream, or -1.
pub fn descriptor_of(stream: usize) -> i32 {
    let errno = super::symbol::errno();
    // SAFETY: the real call, too, would use the stream.
    let fd = unsafe { libc::fileno(stream as *mut libc::FILE) };
    super::symbol::set_errno(errno);
    fd
}

#[inline(always)]
fn before_reading_from_start(descriptor: impl FnOnce() -> i32) {
    if let Some(run) = Run::current().filter(|run| serves_texts(*run)) {
        refresh(run, descriptor());
    }
}

#[inline(always)]
fn serves_texts(run: Run) -> bool {
    run.live.texts_served.load(Relaxed) != 0
}

#[inline(never)]
fn refresh(run: Run, fd: i32) {
    if sys::descriptor_status(fd)
        .is_ok_and(|status| status.st_dev == run.plan.head.text_device && status.st_nlink == 0)
    {
        mail::send(run, Message::Rewind { fd });
    }
}
