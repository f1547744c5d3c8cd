use libc::*;

use super::Words;
use crate::shapes::{self, Shape};

pub const AUDIT_ARCH: u32 = 0xc000_003e;
pub const ELF_MACHINE: u16 = EM_X86_64;

/// System calls that newer architectures have only in their `at` form.
pub const OLD_CALLS: &[(c_long, Shape)] = &[
    (SYS_open, shapes::OPEN),
    (SYS_creat, shapes::CREAT),
    (SYS_unlink, shapes::UNLINK),
    (SYS_rmdir, shapes::UNLINK),
    (SYS_stat, shapes::STAT),
    (SYS_lstat, shapes::LSTAT),
    (SYS_access, shapes::ACCESS),
    (SYS_rename, shapes::RENAME),
    (SYS_link, shapes::RENAME),
    (SYS_renameat, shapes::RENAMEAT),
    (SYS_mkdir, shapes::MKDIR),
    (SYS_mknod, shapes::MKDIR),
    (SYS_symlink, shapes::SYMLINK),
];
pub const OLD_FORK: Option<c_long> = Some(SYS_fork);

/// # Safety
/// That of the system call.
#[inline(always)]
pub unsafe fn syscall(number: c_long, words: Words) -> isize {
    let result;
    // SAFETY: the caller answers for the call; the kernel clobbers only rcx and r11.
    unsafe {
        core::arch::asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") words[0], in("rsi") words[1], in("rdx") words[2],
            in("r10") words[3], in("r8") words[4], in("r9") words[5],
            out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
    result
}

/// The body of a naked `f(first, ...)` that calls `$with(first, rest)`, where `rest` points to the
/// other arguments as an array. Stable Rust cannot define a variadic function.
macro_rules! gather_arguments {
    ($with:path) => {
        core::arch::naked_asm!(
            "pop r11", "push r9", "push r8", "push rcx", "push rdx", "push rsi",
            "mov rsi, rsp", "push r11", "call {with}", "pop r11",
            "add rsp, 40", "push r11", "ret",
            with = sym $with,
        )
    };
}
pub(crate) use gather_arguments;

/// The body of a naked function that jumps to the address that
/// `$choose(&$with, return address, first argument)` gives. The function there finds the arguments and the caller as they were.
macro_rules! jump_to_choice {
    ($choose:path, $with:path) => {
        core::arch::naked_asm!(
            "lea r10, [rip + {with}]", "lea r11, [rip + {choose}]", "jmp {jump}",
            with = sym $with, choose = sym $choose, jump = sym $crate::arch::choose_and_jump,
        )
    };
}
pub(crate) use jump_to_choice;

/// The part of `jump_to_choice` that all share. A variadic function reads rax and xmm0 to xmm7 too.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn choose_and_jump() {
    core::arch::naked_asm!(
        "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax; sub rsp, 128",
        ".irp n, 0,1,2,3,4,5,6,7",
        r"movups [rsp + 16 * \n], xmm\n",
        ".endr",
        "mov rdx, rdi; mov rdi, r10; mov rsi, [rsp + 184]; call r11; mov r11, rax",
        ".irp n, 0,1,2,3,4,5,6,7",
        r"movups xmm\n, [rsp + 16 * \n]",
        ".endr",
        "add rsp, 128; pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
        "jmp r11",
    )
}

// Sanitisers intercept these, and must not see the shim's own work, so it has private ones.
// `dlsym` is pinned to the version that every glibc has.
#[cfg(feature = "export")]
core::arch::global_asm!(
    ".symver dlsym, dlsym@GLIBC_2.2.5",
    ".symver dlerror, dlerror@GLIBC_2.2.5",
    ".globl memcpy, memset, memcmp, bcmp, strlen",
    ".hidden memcpy, memset, memcmp, bcmp, strlen",
    "memcpy: jmp {copy}",
    "memset: jmp {fill}",
    "bcmp:",
    "memcmp: jmp {compare}",
    "strlen: jmp {length}",
    copy = sym crate::preload::builtins::copy,
    fill = sym crate::preload::builtins::fill,
    compare = sym crate::preload::builtins::compare,
    length = sym crate::preload::builtins::length,
);
