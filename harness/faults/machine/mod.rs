//! The simulated machine. [`Simulation`] takes each call through the handlers of the faults, which
//! all work on one [`Machine`].

mod answer;
mod disguises;
mod kernel_file;
mod simulation;
mod stand_ins;
mod tables;
mod tallies;
mod temporary;

use std::collections::BTreeSet;
use std::io;

use shmfault_engine::call::Object as Borrowed;

pub use self::answer::{Answer, Field};
use self::disguises::Disguises;
pub use self::kernel_file::KernelFile;
pub use self::simulation::Simulation;
pub use self::tallies::Tallies;
pub use self::temporary::TemporaryNames;
use crate::os::system_v::Attached;
use crate::outcome::{Clobber, Leftover, Object};
use crate::space::Space;
use crate::space::budget::Budget;
use crate::text;

const SPARED_KEPT: usize = 8;

pub struct Machine {
    pub faults: Tallies,
    pub space: Box<dyn Space>,
    /// Whether the kernel enforces what the faults have put into the `Setup`.
    pub is_enforced: bool,
    fault_existing: bool,
    /// Where the size of /dev/shm is simulated.
    pub(super) budget: Option<Budget>,
    pub(super) disguises: Disguises,
    pub temporary_names: TemporaryNames,
    /// Counts the questions, so that a handler can tell how old its knowledge is.
    pub(super) question: u64,
    /// Set by a handler that cannot wait for the time that its last `tick` asked for.
    pub wants_tick: bool,
    /// Some of the objects that a fault passed over because they are not the run's.
    pub spared: BTreeSet<Object>,
    /// The first effect that could not be carried out. It costs the run its verdict.
    pub trouble: Option<String>,
}

/// What happens to a process, other than a call.
#[derive(Clone, Copy)]
pub enum Event {
    Fork {
        pid: i32,
        tid: i32,
    },
    /// It has become another program, so its mappings are gone.
    Exec {
        pid: i32,
    },
    /// It is about to do something that could hide that it has used more of /dev/shm than there is.
    CheckRoom {
        pid: i32,
    },
    /// It has got SIGBUS.
    BusError {
        pid: i32,
    },
}

/// What is there when the run's processes are gone.
#[derive(Default)]
pub struct Remains {
    pub leftovers: Vec<Leftover>,
    pub clobbered: Vec<Clobber>,
}

impl Machine {
    pub fn new(
        faults: Tallies,
        space: Box<dyn Space>,
        is_enforced: bool,
        fault_existing: bool,
    ) -> Machine {
        Machine {
            faults,
            space,
            is_enforced,
            fault_existing,
            budget: None,
            disguises: Disguises::default(),
            temporary_names: TemporaryNames::default(),
            question: 0,
            wants_tick: false,
            spared: BTreeSet::new(),
            trouble: None,
        }
    }

    /// Whether false answers may be given about `object`.
    pub(super) fn may_misreport(&mut self, object: Borrowed) -> bool {
        self.fault_existing || self.may_change(object)
    }

    pub(super) fn may_change(&mut self, object: Borrowed) -> bool {
        let is_foreign = self.space.is_foreign(object);
        if is_foreign && self.spared.len() < SPARED_KEPT && !self.faults.is_peeking {
            self.spared.insert(object.into());
        }
        !is_foreign
    }

    /// Attaches a segment to the supervisor, in a way that its status does not show.
    pub(super) fn attach_unseen(&mut self, id: i32, flags: i32) -> io::Result<Attached> {
        self.disguises.hide_visit(id);
        self.faults.set_altered();
        Attached::new(id, flags)
    }

    pub(super) fn report_trouble(&mut self, fault: usize, what: impl std::fmt::Display) {
        let id = &self.faults.all[fault].id;
        self.trouble.get_or_insert_with(|| format!("fault `{}`: {what}", text::line(id)));
    }
}
