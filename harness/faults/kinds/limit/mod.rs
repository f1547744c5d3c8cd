//! `limit`: the machine is small. A private space has the kernel enforce that, and elsewhere it is
//! simulated. Either way, a fault fires when a call or a touch meets its limit.

mod map_count;
mod shm_size;
mod system_v;

use shmfault_engine::op::Ops;

use self::shm_size::ShmSize;
use crate::faults::kind::Read;
use crate::faults::machine::Machine;
use crate::faults::reading::Draft;
use crate::faults::{Effect, Fault, Handler, Kind, Silence, Subscriptions};
use crate::reading::{Optional, Word};
use crate::space::private::Setup;
use crate::vocabulary::number;

pub const KIND: Kind = Kind {
    name: "limit",
    summary: "/dev/shm, the System V space or the number of mappings is small",
    keys: Keys::LIST,
    calls: shm_size::CALLS.union(system_v::CALLS).union(map_count::CALLS),
    must_match: true,
    read,
    ..Kind::STANDING
};

keys! {
    /// The size of /dev/shm.
    shm_size: Word,
    /// The size of the largest segment.
    shmmax: Word,
    /// The pages in all segments together.
    shmall: Word,
    /// The number of segments.
    shmmni: Word,
    /// The number of semaphore sets.
    semmni: Word,
    /// The number of mappings in one process.
    max_map_count: Word,
}

#[derive(Debug)]
struct Limits {
    shm_size: Option<u64>,
    shmmax: Option<u64>,
    /// In pages, as the sysctl is.
    shmall: Option<u64>,
    shmmni: Option<u64>,
    semmni: Option<u64>,
    max_map_count: Option<u64>,
}

/// Picks one of the limits.
type Which = fn(&Limits) -> Option<u64>;

fn read(draft: &Draft) -> Read {
    let keys: Keys = draft.keys()?;
    let limits = Limits {
        shm_size: keys.shm_size.read(number::size)?,
        shmmax: keys.shmmax.read(number::size)?,
        shmall: keys.shmall.read(number::unsigned)?,
        shmmni: keys.shmmni.read(number::unsigned)?,
        semmni: keys.semmni.read(number::unsigned)?,
        max_map_count: keys.max_map_count.read(number::unsigned)?,
    };
    let mut calls = system_v::calls(&limits);
    if limits.shm_size.is_some() {
        calls = calls.union(shm_size::CALLS);
    }
    if limits.max_map_count.is_some() {
        calls = calls.union(map_count::CALLS);
    }
    if calls == Ops::NONE {
        return Err(draft.needs_a_key());
    }
    draft.on_calls(calls, limits)
}

/// The fault that sets the tightest of a limit, which is the one that holds, and its value.
fn tightest(machine: &Machine, which: Which) -> Option<(usize, u64)> {
    let given =
        machine.faults.enabled().filter_map(|(fault, limits)| Some((fault, which(limits)?)));
    given.min_by_key(|(_, value)| *value)
}

/// A program has used or looked at the space that a limit bounds.
fn count_use(machine: &Machine, which: Which) {
    let given = machine.faults.enabled().filter(|(_, limits)| which(limits).is_some());
    given.for_each(|(fault, _)| machine.faults.count_match(fault));
}

impl Effect for Limits {
    fn subscribe(&self, fault: &Fault, to: &mut Subscriptions) {
        system_v::subscribe(self, to);
        if self.shm_size.is_some() {
            shm_size::subscribe(fault, to);
        }
        if self.max_map_count.is_some() {
            map_count::subscribe(to);
        }
    }

    fn set_up(&self, setup: &mut Setup) {
        setup.shm_size = setup.shm_size.into_iter().chain(self.shm_size).min();
        system_v::set_up(self, setup);
    }

    fn handlers(&self, machine: &mut Machine) -> Vec<Box<dyn Handler>> {
        let mut parts: Vec<Box<dyn Handler>> =
            vec![Box::new(system_v::SystemV), Box::<map_count::MapCount>::default()];
        if let Some(shm_size) = ShmSize::start(machine) {
            parts.push(Box::new(shm_size));
        }
        parts
    }

    fn why_silent(&self, _: &Silence) -> Option<String> {
        Some("nothing used the space that it limits".into())
    }
}
