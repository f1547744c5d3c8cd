use libc::*;

use super::Words;
use crate::shapes::{self, Shape};

pub const AUDIT_ARCH: u32 = 0xc000_00b7;
pub const ELF_MACHINE: u16 = EM_AARCH64;

/// System calls that newer architectures have only in another form. 38 is `renameat`.
pub const OLD_CALLS: &[(c_long, Shape)] = &[(38, shapes::RENAMEAT)];
pub const OLD_FORK: Option<c_long> = None;

/// # Safety
/// That of the system call.
#[inline(always)]
pub unsafe fn syscall(number: c_long, words: Words) -> isize {
    let result;
    // SAFETY: the caller answers for the call; the kernel changes only x0.
    unsafe {
        core::arch::asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") words[0] => result,
            in("x1") words[1], in("x2") words[2], in("x3") words[3],
            in("x4") words[4], in("x5") words[5],
            options(nostack),
        );
    }
    result
}

/// See the x86-64 version.
macro_rules! gather_arguments {
    ($with:path) => {
        core::arch::naked_asm!(
            "stp x29, x30, [sp, #-80]!", "mov x29, sp",
            "str x1, [sp, #24]", "stp x2, x3, [sp, #32]", "stp x4, x5, [sp, #48]", "stp x6, x7, [sp, #64]",
            "add x1, sp, #24", "bl {with}",
            "ldp x29, x30, [sp], #80", "ret",
            with = sym $with,
        )
    };
}
pub(crate) use gather_arguments;

/// See the x86-64 version.
macro_rules! jump_to_choice {
    ($choose:path, $with:path) => {
        core::arch::naked_asm!(
            "adrp x9, {with}", "add x9, x9, :lo12:{with}",
            "adrp x10, {choose}", "add x10, x10, :lo12:{choose}",
            "b {jump}",
            with = sym $with, choose = sym $choose, jump = sym $crate::arch::choose_and_jump,
        )
    };
}
pub(crate) use jump_to_choice;

/// The part of `jump_to_choice` that all share. It jumps by x16, which branch protection accepts.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn choose_and_jump() {
    core::arch::naked_asm!(
        "stp x29, x30, [sp, #-208]!; mov x29, sp",
        "stp q0, q1, [sp, #80]; stp q2, q3, [sp, #112]; stp q4, q5, [sp, #144]; stp q6, q7, [sp, #176]",
        "stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
        "mov x2, x0; mov x0, x9; mov x1, x30; blr x10; mov x16, x0",
        "ldp q0, q1, [sp, #80]; ldp q2, q3, [sp, #112]; ldp q4, q5, [sp, #144]; ldp q6, q7, [sp, #176]",
        "ldp x0, x1, [sp, #16]; ldp x2, x3, [sp, #32]; ldp x4, x5, [sp, #48]; ldp x6, x7, [sp, #64]",
        "ldp x29, x30, [sp], #208; br x16",
    )
}

// See the x86-64 version.
#[cfg(feature = "export")]
core::arch::global_asm!(
    ".symver dlsym, dlsym@GLIBC_2.17",
    ".symver dlerror, dlerror@GLIBC_2.17",
    ".globl memcpy, memset, memcmp, bcmp, strlen",
    ".hidden memcpy, memset, memcmp, bcmp, strlen",
    "memcpy: b {copy}",
    "memset: b {fill}",
    "bcmp:",
    "memcmp: b {compare}",
    "strlen: b {length}",
    copy = sym crate::preload::builtins::copy,
    fill = sym crate::preload::builtins::fill,
    compare = sym crate::preload::builtins::compare,
    length = sym crate::preload::builtins::length,
);
