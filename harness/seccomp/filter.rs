//! The filter, which traps only the calls that a scenario needs.

use std::mem::offset_of;

use libc::*;
use shmfault_engine::op::{Family, Op, Ops};
use shmfault_shim::program::TRAP_PROBE;
use shmfault_shim::{arch, shapes};

/// Calls after which what is known of a thread no longer holds.
pub const CHANGES_OF_IDENTITY: &[c_long] = &[
    SYS_execve,
    SYS_execveat,
    SYS_setuid,
    SYS_setgid,
    SYS_setreuid,
    SYS_setregid,
    SYS_setresuid,
    SYS_setresgid,
    SYS_setgroups,
    SYS_unshare,
    SYS_setns,
    SYS_chroot,
];

#[derive(Clone, Copy, Default)]
pub struct Traps {
    pub ops: Ops,
    /// Also those calls of `open` that may create a file.
    pub creations: bool,
    /// Also mappings of no file.
    pub anonymous: bool,
    pub rewinds: bool,
    pub forks: bool,
}

/// A test on the low half of one argument.
#[derive(Clone, Copy)]
enum Test {
    Always,
    Is(usize, u32),
    HasAny(usize, u32),
    HasNone(usize, u32),
}

/// The argument from which a shape takes its flags.
fn flags_argument(shape: &shapes::Shape) -> Option<usize> {
    let flags_with = |index| {
        (shape.read)(&std::array::from_fn(|other| if other == index { usize::MAX } else { 0 }))
            .args
            .flags as u32
    };
    (0..6).find(|index| flags_with(*index) == u32::MAX)
}

fn tests(traps: &Traps) -> Vec<(c_long, Test)> {
    let mut tests = vec![(SYS_prctl, Test::Is(0, TRAP_PROBE as u32))];
    tests.extend(CHANGES_OF_IDENTITY.iter().map(|number| (*number, Test::Always)));
    // A call on an address is looked into only once its process has been seen to map something.
    let by_address = Ops::family(Family::Mapping).union(Ops::of(&[Op::Shmdt]));
    let ops = match traps.ops.intersection(by_address).is_empty() {
        true => traps.ops,
        false => traps.ops.union(Ops::of(&[Op::Mmap, Op::Shmat])),
    };
    for (number, shape) in shapes::system_calls() {
        let test = match (shape.op, ops.contains(shape.op)) {
            (Op::Mmap, true) if !traps.anonymous => Test::HasNone(3, MAP_ANONYMOUS as u32),
            (_, true) => Test::Always,
            (Op::Open, false) if traps.creations => {
                match flags_argument(shape).filter(|_| *number != SYS_openat2) {
                    Some(flags) => Test::HasAny(flags, O_CREAT as u32),
                    None => Test::Always,
                }
            }
            _ => continue,
        };
        tests.push((*number, test));
    }
    if traps.rewinds {
        tests.extend([(SYS_lseek, Test::Is(1, 0)), (SYS_pread64, Test::Is(3, 0))]);
    }
    if traps.forks {
        tests.extend([(SYS_clone, Test::HasNone(0, CLONE_VM as u32)), (SYS_clone3, Test::Always)]);
        tests.extend(arch::OLD_FORK.map(|number| (number, Test::Always)));
    }
    tests
}

pub fn filter(traps: &Traps) -> Vec<sock_filter> {
    let instruction = |code: u32, k: u32, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let jump = |test, k, if_so, if_not| instruction(BPF_JMP | test | BPF_K, k, if_so, if_not);
    let [trap, allow] = [SECCOMP_RET_USER_NOTIF, SECCOMP_RET_ALLOW]
        .map(|action| instruction(BPF_RET | BPF_K, action, 0, 0));
    // Calls of another architecture are trapped only so that their program can be named.
    let mut program = vec![
        load(offset_of!(seccomp_data, arch)),
        jump(BPF_JEQ, arch::AUDIT_ARCH, 1, 0),
        trap,
        load(offset_of!(seccomp_data, nr)),
    ];
    for (number, test) in tests(traps) {
        let argument =
            |index: usize| load(offset_of!(seccomp_data, args) + index * size_of::<u64>());
        let body = match test {
            Test::Always => vec![trap],
            Test::Is(index, value) => {
                vec![argument(index), jump(BPF_JEQ, value, 0, 1), trap, allow]
            }
            Test::HasAny(index, bits) => {
                vec![argument(index), jump(BPF_JSET, bits, 0, 1), trap, allow]
            }
            Test::HasNone(index, bits) => {
                vec![argument(index), jump(BPF_JSET, bits, 1, 0), trap, allow]
            }
        };
        program.push(jump(BPF_JEQ, number as u32, 0, body.len() as u8));
        program.extend(body);
    }
    program.push(allow);
    program
}

#[test]
fn the_longest_filter_fits_in_a_plan() {
    let all = Traps {
        ops: Ops::of(Op::ALL),
        creations: true,
        anonymous: false,
        rewinds: true,
        forks: true,
    };
    assert!(filter(&all).len() <= shmfault_engine::plan::MAX_FILTER);
}
