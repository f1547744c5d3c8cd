//! Bad pointers and extreme sizes get from a hook what they get from libc.

use super::state::with_program;
use crate::support::{AT_ONCE, Machine, in_parallel, installed};

/// Faults that have every call looked at, and change none.
const ARMED: &str = "--fault 'delay for=1s when=999999999 fires=any' \
    --fault 'delay for=1s path=/* when=999999999 fires=any' \
    --fault 'nattch add=1 when=999999999 fires=any'";
/// Those that bring in the hooks on clocks, reads and writes.
const FREQUENT: &str = "--fault 'limit shm_size=1GiB fires=any' \
    --fault 'cpu mode=frozen scope=system,loadavg,process,thread when=999999999 fires=any'";

/// What each call came to, on fresh machines.
fn outcomes(wrapper: &str) -> Option<String> {
    let part = |part| {
        let machine = with_program(Machine::ordinary(), "arguments")?;
        Some(machine.run(&format!("{wrapper} arguments {part} {AT_ONCE}")).exits(0).stdout.clone())
    };
    in_parallel(0..AT_ONCE, part).into_iter().collect()
}

#[test]
fn every_hook_answers_bad_arguments_as_libc_does() {
    let Some(plain) = outcomes("") else { return };
    assert!(plain.contains("open 0 2: errno 14") && plain.contains("open 0 5: ok"), "{plain}");
    for (backend, more) in [("preload", FREQUENT), ("seccomp", "")] {
        let wrapper = format!("shmfault run --isolation none --backend {backend} {ARMED} {more}");
        let wrapped = outcomes(&wrapper).unwrap();
        assert_eq!(wrapped.lines().count(), plain.lines().count());
        let differing: Vec<_> = (plain.lines().zip(wrapped.lines()))
            .filter(|(plain, wrapped)| plain != wrapped && !plain.ends_with("crash"))
            .collect();
        assert!(differing.is_empty(), "{backend}: {differing:?}");
    }
    if installed("nm") {
        let list = format!("shmfault run {FREQUENT} sh -c 'nm -D --defined-only -j $LD_PRELOAD'");
        for symbol in Machine::new().run(&list).exits(0).says("clock_gettime").stdout.lines() {
            let is_called = plain.lines().any(|line| line.split(' ').next() == Some(symbol));
            assert!(is_called || symbol == "__asan_default_options", "{symbol} is not called");
        }
    }
}
