//! How many mappings a process may have. No namespace has this limit, so it is always simulated.

use std::collections::HashMap;
use std::time::Instant;

use shmfault_engine::op::{Op, Ops};
use shmfault_engine::plan::{Ask, Features, Objects};

use super::{Which, count_use, tightest};
use crate::faults::machine::{KernelFile, Machine};
use crate::faults::{Handler, Selector, Subscriptions};
use crate::os::maps;
use crate::space::{Attempt, Change};

pub const CALLS: Ops = Ops::of(&[Op::Mmap, Op::Shmat]);
const MAX_MAP_COUNT: Which = |limits| limits.max_map_count;
const SYSCTL: &str = "/proc/sys/vm/max_map_count";

pub fn subscribe(to: &mut Subscriptions) {
    let any = Objects::NAME | Objects::ANY_KEY | Objects::ANONYMOUS | Objects::PRIVATE;
    to.ask_on(any, Selector::of(CALLS), Ask::BEFORE);
    to.ask_about_text(SYSCTL, &[Op::Open]);
    // libc maps heaps and stacks from inside itself, where only the tracer sees it.
    to.features |= Features::ALWAYS_TRACE | Features::ANONYMOUS | Features::PRIVATE_MEMORY;
    to.traps.anonymous = true;
}

/// Counting takes as long as a process has mappings, so one far from the limit is seldom counted.
#[derive(Default)]
pub struct MapCount {
    /// By process: how many calls may pass uncounted, and until when.
    credits: HashMap<i32, (u64, Instant)>,
}

fn count(tid: i32) -> u64 {
    let text = maps::text(tid);
    let lines = text.split_inclusive(|byte| *byte == b'\n');
    // The kernel lists this page, but it is no mapping.
    lines.filter(|line| !line.ends_with(b"[vsyscall]\n")).count() as u64
}

impl Handler for MapCount {
    fn before(&mut self, machine: &mut Machine, attempt: &Attempt) -> Change {
        let limit = tightest(machine, MAX_MAP_COUNT).filter(|_| CALLS.contains(attempt.call.op));
        let Some((fault, most)) = limit else { return Change::None };
        count_use(machine, MAX_MAP_COUNT);
        let now = Instant::now();
        self.credits.retain(|_, (calls, until)| *calls > 0 && now < *until);
        if let Some((calls, _)) = self.credits.get_mut(&attempt.pid) {
            *calls -= 1;
            return Change::None;
        }
        // The kernel refuses only once the limit has been passed.
        let Some(room) = most.checked_sub(count(attempt.tid)) else {
            machine.faults.met(fault);
            return Change::Fail(libc::ENOMEM);
        };
        // A new mapping is often split at once, as a stack is by its guard page.
        self.credits.insert(attempt.pid, (room / 8, now + 20 * now.elapsed()));
        Change::None
    }

    fn kernel_file(&mut self, machine: &mut Machine, _: &Attempt, file: &mut KernelFile) {
        if let Some((_, most)) = tightest(machine, MAX_MAP_COUNT)
            && file.path == SYSCTL.as_bytes()
        {
            count_use(machine, MAX_MAP_COUNT);
            file.edit(|_| format!("{most}\n").into_bytes());
        }
    }
}
