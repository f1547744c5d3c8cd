//! The reading of ELF headers and `#!` lines.
#![no_main]

use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

static FILE: LazyLock<File> = LazyLock::new(|| tempfile::tempfile().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    FILE.write_all_at(bytes, 0).and_then(|()| FILE.set_len(bytes.len() as u64)).unwrap();
    let path = CString::new(format!("/proc/self/fd/{}", FILE.as_raw_fd())).unwrap();
    shmfault_shim::program::Program::at(&path);
});
