//! How targets talk to the supervisor with no descriptor: a pool of slots in the region.
//!
//! A sender takes a sequence number, claims any free slot, fills it and marks it posted. A sender
//! that dies halfway holds up nobody, as slots have no order of their own. A note is done with then.
//! A question's sender waits until the slot is answered, and frees it.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::message::Envelope;

pub const SLOTS: usize = 128;

/// A slot's state is its sender's thread id shifted left by two, and one of these.
pub const CLAIMED: u32 = 1;
pub const POSTED: u32 = 2;
pub const ANSWERED: u32 = 3;

#[repr(C)]
pub struct Mailbox {
    pub sequence: AtomicU64,
    /// A futex on which the supervisor sleeps.
    pub bell: AtomicU32,
    /// A futex on which senders wait for room. Set by them, cleared by the supervisor.
    pub starved: AtomicU32,
    /// The supervisor's thread id, and zero once the run is over. It is a robust futex, so the kernel
    /// writes `FUTEX_OWNER_DIED` here if the supervisor is killed.
    pub keeper: AtomicU32,
    /// Futexes on which senders wait for answers. Zero is a free slot.
    pub states: [AtomicU32; SLOTS],
    /// See [`crate::region::Tally::seal`].
    pub seal: AtomicU64,
    slots: [UnsafeCell<Envelope>; SLOTS],
}

// SAFETY: a slot is touched only by the party that its state names.
unsafe impl Sync for Mailbox {}

impl Mailbox {
    /// Claims a free slot for the thread `tid`. The lowest are tried first, to touch few pages.
    pub fn claim(&self, tid: i32) -> Option<usize> {
        let claimed = (tid as u32) << 2 | CLAIMED;
        self.states.iter().position(|state| {
            state.load(Relaxed) == 0 && state.compare_exchange(0, claimed, Acquire, Relaxed).is_ok()
        })
    }

    /// Hands over a slot that the thread `tid` has filled, and returns its new state.
    ///
    /// If one message was posted before another was begun, it has the lower number. So a reader
    /// that notes `sequence` first, and then takes only lower numbers, sees causes before effects.
    pub fn post(&self, slot: usize, tid: i32) -> u32 {
        let posted = (tid as u32) << 2 | POSTED;
        // SAFETY: the caller has claimed the slot.
        unsafe { (*self.envelope(slot)).sequence = self.sequence.fetch_add(1, AcqRel) };
        self.state(slot).store(posted, Release);
        posted
    }

    pub fn state(&self, slot: usize) -> &AtomicU32 {
        &self.states[slot % SLOTS]
    }

    pub fn envelope(&self, slot: usize) -> *mut Envelope {
        self.slots[slot % SLOTS].get()
    }
}
