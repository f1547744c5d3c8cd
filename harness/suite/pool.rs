//! Working through a list on several threads.

use std::ops::ControlFlow;
use std::sync::Mutex;
use std::thread;

use crate::run::interrupt;

/// Calls `work` on each item, starting them in order, up to `jobs` at a time. After a `Break` or an
/// interrupt no more are started. It returns when all that were started are done.
pub fn run<T>(
    items: impl Iterator<Item = T> + Send,
    jobs: usize,
    work: impl Fn(T) -> ControlFlow<()> + Sync,
) {
    let queue = Mutex::new(Some(items));
    let next = || queue.lock().ok()?.as_mut().filter(|_| interrupt::caught().is_none())?.next();
    let worker = || {
        while let Some(item) = next() {
            if work(item).is_break()
                && let Ok(mut queue) = queue.lock()
            {
                *queue = None;
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..jobs {
            // With fewer threads than asked for, the work still gets done.
            if thread::Builder::new().spawn_scoped(scope, worker).is_err() {
                break;
            }
        }
        worker();
    });
}
