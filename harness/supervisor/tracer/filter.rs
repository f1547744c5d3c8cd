//! The filter, which traps only the calls that a scenario needs.

use std::mem::offset_of;

use libc::*;
use shmfault_engine::op::{Family, Op, Ops};
use shmfault_shim::program::TRACER_PROBE;
use shmfault_shim::{arch, shapes};

use crate::faults::Traps;

/// A test on the low half of one argument.
#[derive(Clone, Copy)]
enum Test {
    Always,
    Is(usize, u32),
    IsEither(usize, u32, u32),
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
    let mut tests =
        vec![(SYS_prctl, Test::IsEither(0, TRACER_PROBE as u32, PR_SET_DUMPABLE as u32))];
    // A call on an address is looked into only once its process has been seen to map something.
    let mut ops = traps.ops.without(Ops::of(&[Op::Store]));
    if ops.overlaps(Ops::family(Family::Mapping)) {
        ops = ops.union(Ops::of(&[Op::Mmap, Op::Shmat]));
        tests.push((SYS_mremap, Test::Always));
    }
    for (number, shape) in shapes::system_calls() {
        let test = match (shape.op, ops.contains(shape.op)) {
            (Op::Mmap, true) if traps.stores => Test::Always,
            (Op::Mmap, false) if traps.stores => Test::HasAny(3, MAP_SHARED as u32),
            (Op::Shmat, _) if traps.stores => Test::Always,
            (Op::Mmap, true) if !traps.anonymous => Test::HasNone(3, MAP_ANONYMOUS as u32),
            (_, true) => Test::Always,
            (Op::Open, false) if traps.creations => match flags_argument(shape) {
                Some(flags) => Test::HasAny(flags, (O_CREAT | O_TMPFILE & !O_DIRECTORY) as u32),
                None => Test::Always,
            },
            _ => continue,
        };
        tests.push((*number, test));
    }
    if traps.creations {
        tests.push((SYS_bind, Test::Always));
    }
    if traps.rewinds {
        tests.push((SYS_lseek, Test::Is(1, 0)));
        tests.extend([SYS_pread64, SYS_preadv, SYS_preadv2].map(|number| (number, Test::Is(3, 0))));
    }
    if traps.exits {
        // A SIGBUS that is owed goes to the handler that was there at the touch.
        tests.push((SYS_rt_sigaction, Test::Is(0, SIGBUS as u32)));
        tests.extend(
            [SYS_exit_group, SYS_execve, SYS_execveat].map(|number| (number, Test::Always)),
        );
    }
    tests
}

/// For a process that the shim serves, but for the writes that libc makes inside itself.
pub fn of_writes() -> Vec<sock_filter> {
    of(&Traps { ops: Ops::of(&[Op::Write]), ..Traps::default() })
}

pub fn of(traps: &Traps) -> Vec<sock_filter> {
    let instruction = |code: u32, k: u32, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let jump = |test, k, if_so, if_not| instruction(BPF_JMP | test | BPF_K, k, if_so, if_not);
    let [trap, allow] = [SECCOMP_RET_TRACE, SECCOMP_RET_ALLOW]
        .map(|action| instruction(BPF_RET | BPF_K, action, 0, 0));
    let mut program = vec![
        load(offset_of!(seccomp_data, arch)),
        jump(BPF_JEQ, arch::AUDIT_ARCH, 1, 0),
        allow,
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
            Test::IsEither(index, one, other) => {
                vec![
                    argument(index),
                    jump(BPF_JEQ, one, 1, 0),
                    jump(BPF_JEQ, other, 0, 1),
                    trap,
                    allow,
                ]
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
