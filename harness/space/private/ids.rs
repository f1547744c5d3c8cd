//! Keeps the run's System V ids apart from the machine's.
//!
//! A new namespace counts its ids from 0 again. A program that passes one to a server outside, as X
//! clients do, would have that server write into whichever of the machine's segments has the same.
//!
//! An id is a place in a table and a generation, which the kernel raises each time that it has gone
//! round the table. So making and removing a few dozen objects skips a generation. That takes no
//! privilege, unlike `kernel.shm_next_id`, which also holds for one id only.

use std::collections::HashSet;

use shmfault_engine::call::{Class, Object};

use crate::os::system_v;

const PLACE_BITS: u32 = 15;

pub struct Ids {
    /// The generations in which the machine has ids, or soon will.
    taken: HashSet<(Class, i32)>,
    /// The classes in which a generation has been chosen.
    begun: HashSet<Class>,
}

impl Ids {
    pub fn avoiding(machines: &[Object]) -> Ids {
        let mut taken: HashSet<_> = Class::ALL.iter().map(|class| (*class, 0)).collect();
        for (class, _, id) in machines.iter().filter_map(Object::system_v) {
            taken.extend([(class, id >> PLACE_BITS), (class, (id >> PLACE_BITS) + 1)]);
        }
        Ids { taken, begun: HashSet::new() }
    }

    pub fn before_creating(&mut self, class: Class) {
        if self.begun.insert(class) {
            self.skip_taken_generations(class);
        }
    }

    pub fn after_creating(&mut self, class: Class, id: i32) {
        if !self.is_clear(class, id) {
            self.skip_taken_generations(class);
        }
    }

    /// The next generation must be free too, as other threads may be creating objects meanwhile.
    fn is_clear(&self, class: Class, id: i32) -> bool {
        (0..2).all(|ahead| !self.taken.contains(&(class, (id >> PLACE_BITS) + ahead)))
    }

    fn skip_taken_generations(&self, class: Class) {
        while let Ok(id) = system_v::get(class, libc::IPC_PRIVATE, 1, 0o600) {
            if system_v::remove(class, id).is_err() || self.is_clear(class, id) {
                return;
            }
        }
    }
}
