//! Taking turns on the real machine, across all test binaries.
//!
//! Only at run time is it known whether a test needs a turn, and `serial_test` holds its lock for
//! the length of a function. So a thread stays in such a function for as long as the turn lasts.

use std::cell::Cell;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use serial_test::file_serial;

thread_local! {
    /// What `serialised` runs, as the attribute allows it no arguments.
    static WORK: Cell<Option<Box<dyn FnOnce()>>> = Cell::default();
}

#[file_serial(shmfault_real_machine)]
fn serialised() {
    WORK.take().expect("the work was set")();
}

/// No other test has a turn until this is dropped.
pub struct Turn {
    _held: SyncSender<()>,
}

impl Turn {
    pub fn wait() -> Turn {
        let (sender, receiver) = sync_channel(0);
        thread::spawn(move || {
            WORK.set(Some(Box::new(move || receiver.iter().for_each(drop))));
            serialised();
        });
        // The channel has no room, so this returns only once the thread has the lock.
        sender.send(()).expect("serial_test can open its lock file");
        Turn { _held: sender }
    }
}
