//! Locks in shared memory are known by their address. libc maps a named semaphore from inside
//! itself, so that is put into the table of mappings here.

use shmfault_engine::call::{Call, Object};
use shmfault_engine::op::Op;

use super::mappings::{self, Facts};
use super::run::Run;
use super::symbol::Real;
use crate::arch::Words;

/// To be called with what `sem_open` has returned. A second call gives the same address again.
pub fn opened_semaphore(call: &Call, address: usize) {
    let Object::Name(name) = call.object else { return };
    if Run::may_be_watching(Op::SemWait) || Run::may_be_watching(Op::SemPost) {
        let facts =
            Facts { base: address, real_base: address, added: (0, 0), segment: None, inode: 0 };
        mappings::add(address..address + size_of::<libc::sem_t>(), facts, name);
    }
}

/// The handler of `sem_close`, which undoes one `sem_open`.
pub fn close_semaphore(real: Real, words: Words) -> usize {
    mappings::overlapping(words[0], 1).take(1).for_each(mappings::Entry::free);
    real.pass_on(words)
}
