//! Overlaps work that mostly waits.

use std::iter::from_fn;
use std::sync::Mutex;
use std::thread;

/// How many items are worked on at once. It is more than most machines' cores on purpose.
pub const AT_ONCE: usize = 6;

/// Calls `work` on each item, several at a time. The results are in the items' order.
pub fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let queue = Mutex::new(Vec::from_iter(items).into_iter().enumerate());
    let next = || queue.lock().unwrap().next();
    let worker = || Vec::from_iter(from_fn(next).map(|(index, item)| (index, work(item))));
    // A panic or a skip names its thread, and so the test.
    let name = thread::current().name().unwrap_or_default().to_owned();
    let mut results: Vec<_> = thread::scope(|scope| {
        let start = |_| thread::Builder::new().name(name.clone()).spawn_scoped(scope, worker);
        let workers: Vec<_> = (0..AT_ONCE).map(start).collect();
        let ended = workers.into_iter().map(|worker| worker.unwrap().join());
        ended.flat_map(|end| end.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
