//! The file that every process of a run maps. It holds no pointer and no lock, so a process killed
//! at any instruction leaves it valid.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::call::Object;
use crate::mail::Mailbox;
use crate::plan::{Action, MAX_FAULTS, Plan, Rule};
use crate::trigger::draw;

/// Names the region to a target, as `STEP:PATH`.
pub const RUN_VARIABLE: &str = "SHMFAULT_RUN";

/// The parts are aligned for the largest page size, as they are mapped with different rights.
#[repr(C)]
pub struct Region {
    pub plan: Plan,
    pub live: Live,
}

/// The part that targets write.
#[repr(C, align(65536))]
pub struct Live {
    /// Set once a process has opened something under /dev/shm. Until then no descriptor can lead there.
    pub objects_opened: AtomicU32,
    /// Set once a file stands in for /proc text, so that rewinding has to be watched.
    pub texts_served: AtomicU32,
    /// Set while touching the mapped files could need more than a simulated /dev/shm has.
    pub overcommitted: AtomicU32,
    /// Meanwhile: the run is within its limit as long as the real /dev/shm has this many blocks free.
    pub least_free_blocks: AtomicU64,
    /// Set once some object's real status differs from what targets are to see.
    pub altered: AtomicU32,
    /// How many calls were recorded as a sample.
    pub sampled: AtomicU32,
    pub mailbox: Mailbox,
    /// Fingerprints of objects that the supervisor has found not to be someone else's.
    pub own: [AtomicU64; 512],
    pub tallies: [Tally; MAX_FAULTS],
}

#[repr(C)]
pub struct Tally {
    /// An unconditional rule leaves out the calls that it fired on, to save an atomic addition.
    pub matched: AtomicU64,
    pub fired: AtomicU64,
    /// Zero, [`Tally::OFF_FROM_THE_START`] or [`Tally::SWITCHED_OFF`].
    pub disabled: AtomicU64,
    /// Set once the supervisor has been told of a firing.
    pub witnessed: AtomicU64,
    /// Of a `pause`: bit N is set once a thread of step N, modulo 64, has been held.
    pub held: AtomicU64,
    /// Of a `pause`: set when it is over. Held threads wait on it.
    pub resumed: AtomicU32,
    /// Set by the supervisor, which finds it changed if a target wrote over the region.
    pub seal: AtomicU64,
}

impl Tally {
    pub const OFF_FROM_THE_START: u64 = 1;
    pub const SWITCHED_OFF: u64 = 2;

    /// Counts a selected call, and says whether the fault fires on it. `in_process` is its number in
    /// its own process, for a rule that counts so.
    #[inline(always)]
    pub fn fire(
        &self,
        plan: &Plan,
        fault: usize,
        rule: &Rule,
        in_process: Option<u64>,
        now: impl FnOnce() -> u64,
    ) -> bool {
        let fires = self.is_enabled() && self.is_due(plan, fault, rule, in_process, now);
        if fires {
            self.fired.fetch_add(1, Relaxed);
        }
        fires
    }

    /// How many calls `rule` has selected, given how often it has fired.
    pub fn selected(&self, rule: &Rule, fired: u64) -> u64 {
        let uncounted = if rule.conditional == 0 { fired } else { 0 };
        self.matched.load(Relaxed).saturating_add(uncounted).max(fired)
    }

    pub fn note_held(&self, step: u16) {
        self.held.fetch_or(1 << (step % 64), Release);
    }

    pub fn has_held(&self, step: usize) -> bool {
        self.held.load(Acquire) >> (step % 64) & 1 != 0
    }

    pub fn is_resumed(&self) -> bool {
        self.resumed.load(Acquire) != 0
    }

    /// Whether the fault has fired. For a `pause`, the thread must also have come to rest.
    pub fn has_struck(&self, rule: &Rule) -> bool {
        match rule.action() {
            Action::PauseBefore | Action::PauseAfter => self.held.load(Acquire) != 0,
            _ => self.fired.load(Relaxed) != 0,
        }
    }

    #[inline(always)]
    pub fn is_enabled(&self) -> bool {
        self.disabled.load(Relaxed) == 0
    }

    #[inline(always)]
    fn is_due(
        &self,
        plan: &Plan,
        fault: usize,
        rule: &Rule,
        in_process: Option<u64>,
        now: impl FnOnce() -> u64,
    ) -> bool {
        if rule.conditional == 0 {
            return true;
        }
        let ordinal = self.matched.fetch_add(1, Relaxed).wrapping_add(1);
        rule.when.includes(in_process.unwrap_or(ordinal))
            && (rule.chance == u64::MAX
                || draw(plan.head.seed, fault as u64, ordinal) < rule.chance)
            && (rule.after == 0 || now().wrapping_sub(plan.head.started) >= rule.after)
    }
}

impl Live {
    /// The place in [`Live::own`] for `object`, and what it holds if the object is known to be ours.
    #[inline(always)]
    pub fn own_entry(&self, object: &Object) -> (&AtomicU64, u64) {
        let fingerprint = object.fingerprint();
        (&self.own[(fingerprint >> 8) as usize % self.own.len()], fingerprint)
    }
}
