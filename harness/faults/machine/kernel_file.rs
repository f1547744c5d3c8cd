//! A file under /proc or /sys, as the handlers make it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use shmfault_shim::locate::is_kernel_path;

use crate::os::maps::real_shm_folder;
use crate::space::Attempt;

pub struct KernelFile {
    /// With the target's own ids in place of `self`, which means the supervisor here.
    pub path: Vec<u8>,
    /// What the target is to find. `None` while that is the real file.
    pub(super) reading: Option<Result<Vec<u8>, i32>>,
    /// Whether later handlers have no say.
    pub(super) is_settled: bool,
    /// Whether the target reads it, and does not only look for it.
    is_read: bool,
}

/// The line for /dev/shm in a table of mounts. The mount's own options come first in it, and the
/// file system's last. They may be one list.
pub struct ShmMount {
    pub is_absent: bool,
    fields: Vec<String>,
    own_options: usize,
    file_system_options: usize,
}

impl KernelFile {
    pub(super) fn new(path: &[u8], attempt: &Attempt) -> KernelFile {
        let Attempt { pid, tid, .. } = attempt;
        let path = if let Some(rest) = path.strip_prefix(b"/proc/self/") {
            [format!("/proc/{pid}/").as_bytes(), rest].concat()
        } else if let Some(rest) = path.strip_prefix(b"/proc/thread-self/") {
            [format!("/proc/{pid}/task/{tid}/").as_bytes(), rest].concat()
        } else {
            path.to_vec()
        };
        let is_read = attempt.call.op == shmfault_engine::op::Op::Open;
        KernelFile { path, reading: None, is_settled: false, is_read }
    }

    pub fn really_exists(&self) -> bool {
        fs::exists(OsStr::from_bytes(&self.path)).unwrap_or(true)
    }

    /// Paths come from targets, which may have fewer rights than the supervisor, and links such as
    /// /proc/PID/cwd lead anywhere.
    pub(super) fn read_real(&self) -> Option<Vec<u8>> {
        let real = fs::canonicalize(OsStr::from_bytes(&self.path)).ok()?;
        if is_kernel_path(real.as_os_str().as_bytes()) { fs::read(real).ok() } else { None }
    }

    /// Gives the whole text, or an errno.
    pub fn settle(&mut self, reading: Result<Vec<u8>, i32>) {
        self.reading = Some(reading);
        self.is_settled = true;
    }

    /// Changes the text, which at first is the real one.
    pub fn edit(&mut self, change: impl FnOnce(&[u8]) -> Vec<u8>) {
        if self.is_read
            && let Some(text) =
                self.reading.take().and_then(Result::ok).or_else(|| self.read_real())
        {
            self.reading = Some(Ok(change(&text)));
        }
    }

    /// Does nothing unless the file is /proc/mounts or one of its kin.
    pub fn edit_shm_mount(&mut self, mut change: impl FnMut(&mut ShmMount)) {
        if !self.path.ends_with(b"/mounts") && !self.path.ends_with(b"/mountinfo") {
            return;
        }
        self.edit(|table| {
            let mut text = Vec::new();
            for line in table.split_inclusive(|byte| *byte == b'\n') {
                let Some(mut mount) = ShmMount::in_line(line) else {
                    text.extend(line);
                    continue;
                };
                change(&mut mount);
                if !mount.is_absent {
                    text.extend((mount.fields.join(" ") + "\n").bytes());
                }
            }
            text
        });
    }
}

impl ShmMount {
    fn in_line(line: &[u8]) -> Option<ShmMount> {
        let fields: Vec<_> =
            str::from_utf8(line).ok()?.trim_end().split(' ').map(String::from).collect();
        fields.iter().find(|field| *field == real_shm_folder())?;
        let is_options = |field: &String| matches!(field.split(',').next(), Some("rw" | "ro"));
        let own_options = fields.iter().position(is_options)?;
        let file_system_options = fields.iter().rposition(is_options)?;
        Some(ShmMount { is_absent: false, fields, own_options, file_system_options })
    }

    pub fn set_read_only(&mut self) {
        for list in [self.own_options, self.file_system_options] {
            self.fields[list].replace_range(..2, "ro");
        }
    }

    pub fn set_flag(&mut self, flag: &str) {
        let options = &mut self.fields[self.own_options];
        if !options.split(',').any(|option| option == flag) {
            options.insert_str(2, &format!(",{flag}"));
        }
    }

    pub fn set_size(&mut self, bytes: u64) {
        let options = &mut self.fields[self.file_system_options];
        let others: Vec<_> = options.split(',').filter(|it| !it.starts_with("size=")).collect();
        *options = format!("{},size={}k", others.join(","), bytes >> 10);
    }
}
