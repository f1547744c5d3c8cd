//! The sending side of the region's mailbox.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use shmfault_engine::mail::{Message, NO_FAULT, Reply, SLOTS, Topic};
use shmfault_engine::plan::Features;

use super::run::{self, Run};
use crate::sys;

/// How long a sender sleeps before it checks that the supervisor still lives.
const PATIENCE: libc::timespec = sys::to_timespec(200_000_000);

/// Sends a message and, if it is a question, waits for the reply.
pub fn send(run: Run, topic: Topic, fill: impl FnOnce(&mut Message)) -> Reply {
    exchange(run, topic, fill, |message| message.reply).unwrap_or(Reply::NOTHING)
}

/// Like [`send`], but `read` sees the whole answered message. `None` for a note, or if the
/// supervisor is gone.
pub fn exchange<R>(
    run: Run,
    topic: Topic,
    fill: impl FnOnce(&mut Message),
    read: impl FnOnce(&Message) -> R,
) -> Option<R> {
    // A handler that never returns would keep a slot for as long as its thread lives.
    let mut mask = 0;
    let _ = sys::swap_signal_mask(&u64::MAX, &mut mask);
    let answer = claim(run, topic).and_then(|(slot, tid)| {
        let mailbox = &run.live.mailbox;
        // SAFETY: the slot is this thread's until it is posted, and again once it is answered.
        fill(unsafe { &mut *mailbox.message(slot) });
        deliver(run, topic, slot, tid)?;
        // SAFETY: as above.
        let answer = read(unsafe { &*mailbox.message(slot) });
        mailbox.state(slot).store(0, Release);
        Some(answer)
    });
    let _ = sys::swap_signal_mask(&mask, &mut 0);
    answer
}

#[inline(never)]
fn claim(run: Run, topic: Topic) -> Option<(usize, i32)> {
    let (mailbox, tid) = (&run.live.mailbox, sys::ask(libc::SYS_gettid));
    let slot = loop {
        if let Some(slot) = mailbox.claim(tid) {
            break slot;
        }
        mailbox.starved.store(1, Relaxed);
        ring(run);
        wait(run, &mailbox.starved, 1)?;
    };
    // SAFETY: the slot is this thread's.
    let message = unsafe { &mut *mailbox.message(slot) };
    (message.topic, message.fault, message.reply, message.layout) =
        (topic as u8, NO_FAULT, Reply::NOTHING, 0);
    (message.pid, message.tid, message.time) = (sys::ask(libc::SYS_getpid), tid, sys::now());
    (message.step, message.exe) = (run.process().step, run.process().exe);
    Some((slot, tid))
}

/// Posts the slot. `Some` once it has been answered.
#[inline(never)]
fn deliver(run: Run, topic: Topic, slot: usize, tid: i32) -> Option<()> {
    let mailbox = &run.live.mailbox;
    let posted = mailbox.post(slot, tid);
    if topic.is_question() || slot == SLOTS / 2 || run.has(Features::RECORD_AT_ONCE) {
        ring(run);
    }
    while topic.is_question() && mailbox.state(slot).load(Acquire) == posted {
        wait(run, mailbox.state(slot), posted)?;
    }
    topic.is_question().then_some(())
}

fn ring(run: Run) {
    run.live.mailbox.bell.fetch_add(1, Release);
    let _ = sys::futex_wake(&run.live.mailbox.bell);
}

fn wait(run: Run, futex: &AtomicU32, expected: u32) -> Option<()> {
    let timed_out = sys::futex_wait(futex, expected, &PATIENCE) == Err(libc::ETIMEDOUT);
    let keeper = run.live.mailbox.keeper.load(Relaxed);
    if keeper == libc::FUTEX_OWNER_DIED {
        // What this process went on to create would be in no ledger, and so never be removed.
        let _ = sys::kill(sys::ask(libc::SYS_getpid), libc::SIGKILL);
    }
    if timed_out && matches!(keeper, 0 | libc::FUTEX_OWNER_DIED) {
        run::rest();
        return None;
    }
    Some(())
}
