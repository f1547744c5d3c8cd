//! Whose objects are whose.
//!
//! A run has either a [`private`] space, in which everything is its own, or a [`shared`] one, in
//! which a ledger tells its objects from the machine's. Both stand behind [`Space`].

mod attempt;
pub mod budget;
pub mod object;
pub mod private;
pub mod shared;
pub mod work;

use std::io;

use shmfault_engine::call::Object as Borrowed;

pub use self::attempt::{Attempt, Change};
use crate::outcome::Object;

/// How many files a run may have directly in /dev/shm. The kernel limits its other objects.
pub const MOST_FILES: usize = 16_384;

/// The objects that methods take and return are in the form of [`object::find`].
pub trait Space: Send {
    /// Whether `object` exists and is not the run's.
    fn is_foreign(&self, object: Borrowed) -> bool;

    /// Whether the file in /dev/shm with this inode is the run's.
    fn has_inode(&self, inode: u64) -> bool;

    /// Whether the machine has an object of this name or key, which the run cannot see.
    fn hides(&self, object: Borrowed) -> bool;

    /// To be called just before the kernel gets a call that may create an object.
    fn before(&mut self, attempt: &Attempt) -> Change;

    /// To be called after it.
    fn after(&mut self, attempt: &Attempt);

    /// Takes on a file that a call such as `mkstemp` has created under a name of its own choosing.
    fn adopt(&mut self, name: &[u8]);

    /// Has the supervisor itself `create` the object with the name or key of `wanted`.
    fn plant(
        &mut self,
        wanted: &Object,
        size: u64,
        create: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()>;

    /// The run's objects that exist now. A folder stands for all that is in it.
    fn objects(&self) -> Vec<Object>;

    /// Removes one of them, but for other people's files in a folder.
    fn remove(&self, object: &Object) -> io::Result<()>;

    /// Whether the run has more than [`MOST_FILES`]. Unless `is_final`, it is cheap and may be late.
    fn is_overfull(&self, is_final: bool) -> bool;

    /// To be called once the run's processes are gone. Returns the objects that are to go with them.
    fn close(&mut self) -> Vec<Object>;

    /// Removes the objects that `close` returned. The supervisor must no longer hold any.
    fn clean_up(&self, leftovers: &[Object]) -> CleanUp;
}

/// What [`Space::clean_up`] left.
#[derive(Default)]
pub struct CleanUp {
    /// Objects that a process outside the run still uses.
    pub in_use: Vec<Object>,
    pub stuck: Option<(Object, io::Error)>,
}
