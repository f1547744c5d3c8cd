//! Counts the calls that `limit` and `mount` govern, and applies the System V limits where no
//! namespace lets the kernel do so. Only the run's own objects count then, as they would in one.

use libc::{EINVAL, ENOSPC, IPC_CREAT, IPC_PRIVATE};
use shmfault_engine::call::{Object, SegmentLimits};
use shmfault_engine::op::Op;

use super::ledger::Owned;
use super::{Asked, Machine};
use crate::kernel::page_size;
use crate::scenario::{Effect, Limits, MountState};

impl Machine {
    /// Counts a call for the `limit` and `mount` faults that govern it. The kernel may be enforcing
    /// them, so this goes by the record of the call. Returns the one that refused it.
    pub fn govern(&mut self, asked: Asked) -> Option<usize> {
        let mut refusing = None;
        for (fault, effect) in
            self.faults.selecting("limit", asked).chain(self.faults.selecting("mount", asked))
        {
            self.faults.met(fault);
            let refused = match (effect, asked.result) {
                (Effect::Limit(limits), Err(EINVAL)) => {
                    asked.call.op == Op::Shmget
                        && limits.shmmax.is_some_and(|most| asked.call.args.size > most)
                }
                (Effect::Limit(_), Err(ENOSPC))
                | (Effect::Mount(MountState::Readonly), Err(libc::EROFS))
                | (Effect::Mount(MountState::Absent), Err(libc::ENOENT)) => true,
                (Effect::Mount(MountState::Noexec), Err(libc::EPERM | libc::EACCES)) => {
                    matches!(asked.call.op, Op::Mmap | Op::Mprotect)
                }
                _ => false,
            };
            refusing = refusing.or(refused.then_some(fault));
        }
        self.faults.take_mark();
        refusing
    }

    pub(super) fn simulated_limits(&self) -> Limits {
        let has_any = !self.enforced && self.faults.of_kind("limit").next().is_some();
        if has_any { self.faults.limits() } else { Limits::default() }
    }

    pub(super) fn refusal_by_limit(&mut self, asked: Asked) -> Option<i32> {
        let (Op::Shmget | Op::Semget, Object::Segment { key, .. } | Object::Semaphores { key, .. }) =
            (asked.call.op, asked.call.object)
        else {
            return None;
        };
        let (limits, size) = (self.simulated_limits(), asked.call.args.size);
        let creates = key == IPC_PRIVATE
            || asked.has_flag(IPC_CREAT) && Owned::find(asked.call.object).is_none();
        // The kernel refuses a size of zero before it looks at any limit.
        if limits == Limits::default() || !creates || size == 0 {
            return None;
        }
        let exceeds = |limit: Option<u64>, amount: &dyn Fn() -> u64| {
            limit.is_some_and(|limit| amount() > limit)
        };
        let is_like = |owned: &Owned| {
            matches!(
                (owned, asked.call.op),
                (Owned::Segment(_), Op::Shmget) | (Owned::Semaphores(_), Op::Semget)
            )
        };
        let sizes = || {
            self.ledger
                .objects()
                .into_iter()
                .filter(is_like)
                .filter_map(|owned| Some(owned.describe()?.size))
                .chain([size])
        };
        let count = || sizes().count() as u64;
        let pages = || sizes().map(|size| size.div_ceil(page_size())).fold(0, u64::saturating_add);
        let errno = match asked.call.op {
            Op::Shmget if exceeds(limits.shmmax, &|| size) => EINVAL,
            Op::Shmget if exceeds(limits.shmall, &pages) || exceeds(limits.shmmni, &count) => {
                ENOSPC
            }
            Op::Semget if exceeds(limits.semmni, &count) => ENOSPC,
            _ => return None,
        };
        Some(errno)
    }

    pub(super) fn show_segment_limits(&self, shown: &mut SegmentLimits) {
        let limits = self.simulated_limits();
        shown.shmmax = limits.shmmax.unwrap_or(shown.shmmax);
        shown.shmall = limits.shmall.unwrap_or(shown.shmall);
        shown.shmmni = limits.shmmni.unwrap_or(shown.shmmni);
        shown.shmseg = shown.shmmni;
    }

    pub(super) fn show_semaphore_limits(&self, shown: &mut libc::seminfo) {
        shown.semmni = self.simulated_limits().semmni.map_or(shown.semmni, |semmni| semmni as i32);
    }

    /// The text of the sysctl /proc/sys/kernel/`name`, if a limit changes it.
    pub(super) fn sysctl_text(&self, name: &[u8]) -> Option<Vec<u8>> {
        let limits = self.simulated_limits();
        let text = match name {
            b"shmmax" => limits.shmmax?.to_string(),
            b"shmall" => limits.shmall?.to_string(),
            b"shmmni" => limits.shmmni?.to_string(),
            b"sem" => {
                let (_, real) = crate::kernel::system_v::semaphore_table()?;
                format!("{}\t{}\t{}\t{}", real.semmsl, real.semmns, real.semopm, limits.semmni?)
            }
            _ => return None,
        };
        Some((text + "\n").into_bytes())
    }
}
