//! The sending side of the region's mailbox.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use shmfault_engine::mail::SLOTS;
use shmfault_engine::message::{Change, Envelope, Message, Sender};
use shmfault_engine::plan::Features;

use super::run::{self, Run};
use crate::sys;

/// How long a sender sleeps before it checks that the supervisor still lives.
const PATIENCE: libc::timespec = sys::to_timespec(200_000_000);

/// Sends a message and, if it is a question, waits for the reply.
#[inline(never)]
pub fn send(run: Run, message: Message) -> Change<()> {
    exchange(run, &message, |_| {}, |envelope| envelope.reply().change).unwrap_or(Change::None)
}

/// Like [`send`], but `fill` can add to the envelope, and `read` sees all of it once it is answered.
/// `None` for a note, or if the supervisor is gone.
pub fn exchange<R>(
    run: Run,
    message: &Message,
    fill: impl FnOnce(&mut Envelope),
    read: impl FnOnce(&Envelope) -> R,
) -> Option<R> {
    // A handler that never returns would keep a slot for as long as its thread lives.
    let mut mask = 0;
    let _ = sys::swap_signal_mask(&u64::MAX, &mut mask);
    let answer = claim(run, message).and_then(|(slot, tid)| {
        let mailbox = &run.live.mailbox;
        // SAFETY: the slot is this thread's until it is posted, and again once it is answered.
        fill(unsafe { &mut *mailbox.envelope(slot) });
        deliver(run, message.is_question(), slot, tid)?;
        // SAFETY: as above.
        let answer = read(unsafe { &*mailbox.envelope(slot) });
        mailbox.state(slot).store(0, Release);
        Some(answer)
    });
    let _ = sys::swap_signal_mask(&mask, &mut 0);
    answer
}

#[inline(never)]
fn claim(run: Run, message: &Message) -> Option<(usize, i32)> {
    let mailbox = &run.live.mailbox;
    let tid = sys::tid();
    let slot = loop {
        if let Some(slot) = mailbox.claim(tid) {
            break slot;
        }
        mailbox.starved.store(1, Relaxed);
        ring(run);
        wait(run, &mailbox.starved, 1)?;
    };
    // SAFETY: the slot is this thread's.
    let envelope = unsafe { &mut *mailbox.envelope(slot) };
    envelope.put(message);
    envelope.layout = 0;
    envelope.time = sys::now();
    envelope.sender =
        Sender { pid: sys::pid(), tid, step: run.process().step, exe: run.process().exe };
    Some((slot, tid))
}

/// Posts the slot. `Some` once it has been answered.
#[inline(never)]
fn deliver(run: Run, is_question: bool, slot: usize, tid: i32) -> Option<()> {
    let mailbox = &run.live.mailbox;
    let posted = mailbox.post(slot, tid);
    if is_question || slot == SLOTS / 2 || run.has(Features::RECORD_AT_ONCE) {
        ring(run);
    }
    while is_question && mailbox.state(slot).load(Acquire) == posted {
        wait(run, mailbox.state(slot), posted)?;
    }
    is_question.then_some(())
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
        let _ = sys::kill(sys::pid(), libc::SIGKILL);
    }
    if timed_out && matches!(keeper, 0 | libc::FUTEX_OWNER_DIED) {
        run::rest();
        return None;
    }
    Some(())
}
