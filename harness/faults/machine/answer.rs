//! The structure that a call has filled in, which handlers may edit before the target sees it.

use shmfault_engine::call::{self, Layout, SegmentLimits};

pub enum Answer<'a> {
    None,
    Segment(&'a mut libc::shmid_ds),
    Semaphores(&'a mut libc::semid_ds),
    SegmentLimits(&'a mut SegmentLimits),
    SemaphoreLimits(&'a mut libc::seminfo),
    Stat(&'a mut libc::stat),
    Statx(&'a mut libc::statx),
    Statfs(&'a mut libc::statfs64),
    Statvfs(&'a mut libc::statvfs),
    Sysinfo(&'a mut libc::sysinfo),
    Loadavg(&'a mut [f64; 3]),
    Rusage(&'a mut libc::rusage),
    Tms(&'a mut libc::tms),
    Timespec(&'a mut libc::timespec),
}

/// A field of a status. `Size` and `Free` also apply to a file system.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Size,
    Free,
    Uid,
    Gid,
    Cuid,
    Cgid,
    Mode,
    Cpid,
    Lpid,
    Nlink,
    Atime,
    Dtime,
    Mtime,
    Ctime,
}

/// Sets the member of a C structure that a [`Field`] stands for, if it has one.
macro_rules! set_field {
    ($field:expr, $value:expr, { $($name:ident => $place:expr),* $(,)? }) => {
        match $field {
            $(Field::$name => $place = $value as _,)*
            _ => {}
        }
    };
}

impl<'a> Answer<'a> {
    pub fn of(layout: Layout, words: &'a mut call::Answer) -> Answer<'a> {
        let start = words.as_mut_ptr();
        // SAFETY: the words have room and alignment for any layout, each of these structures is
        // plain numbers, and the borrow of the words passes to the one that is returned.
        unsafe {
            match layout {
                Layout::None => Answer::None,
                Layout::Segment => Answer::Segment(&mut *start.cast()),
                Layout::Semaphores => Answer::Semaphores(&mut *start.cast()),
                Layout::SegmentLimits => Answer::SegmentLimits(&mut *start.cast()),
                Layout::SemaphoreLimits => Answer::SemaphoreLimits(&mut *start.cast()),
                Layout::Stat => Answer::Stat(&mut *start.cast()),
                Layout::Statx => Answer::Statx(&mut *start.cast()),
                Layout::Statfs => Answer::Statfs(&mut *start.cast()),
                Layout::Statvfs => Answer::Statvfs(&mut *start.cast()),
                Layout::Sysinfo => Answer::Sysinfo(&mut *start.cast()),
                Layout::Loadavg => Answer::Loadavg(&mut *start.cast()),
                Layout::Rusage => Answer::Rusage(&mut *start.cast()),
                Layout::Tms => Answer::Tms(&mut *start.cast()),
                Layout::Timespec => Answer::Timespec(&mut *start.cast()),
            }
        }
    }

    /// Whether it describes an object or a file system, and so has fields.
    pub fn is_status(&self) -> bool {
        use Answer::*;
        matches!(self, Segment(_) | Semaphores(_) | Stat(_) | Statx(_) | Statfs(_) | Statvfs(_))
    }

    /// Of the file that it describes.
    pub fn inode(&self) -> Option<u64> {
        match self {
            Answer::Stat(status) => Some(status.st_ino),
            Answer::Statx(status) => Some(status.stx_ino),
            _ => None,
        }
    }

    pub fn permissions(&mut self) -> Option<&mut libc::ipc_perm> {
        match self {
            Answer::Segment(status) => Some(&mut status.shm_perm),
            Answer::Semaphores(status) => Some(&mut status.sem_perm),
            _ => None,
        }
    }

    /// Does nothing if it has no such field.
    pub fn set(&mut self, field: Field, value: u64) {
        if let Some(p) = self.permissions() {
            set_field!(field, value, { Uid => p.uid, Gid => p.gid, Cuid => p.cuid, Cgid => p.cgid, Mode => p.mode });
        }
        // A false mode keeps the type of the file, unless it gives one.
        let with_type = |mode: u32| match field {
            Field::Mode if value as u32 & libc::S_IFMT == 0 => {
                value | u64::from(mode & libc::S_IFMT)
            }
            _ => value,
        };
        match self {
            Answer::Segment(s) => set_field!(field, value, {
                Size => s.shm_segsz, Cpid => s.shm_cpid, Lpid => s.shm_lpid,
                Atime => s.shm_atime, Dtime => s.shm_dtime, Ctime => s.shm_ctime,
            }),
            Answer::Semaphores(s) => {
                set_field!(field, value, { Atime => s.sem_otime, Ctime => s.sem_ctime });
            }
            Answer::Stat(s) => set_field!(field, with_type(s.st_mode), {
                Size => s.st_size, Uid => s.st_uid, Gid => s.st_gid, Mode => s.st_mode, Nlink => s.st_nlink,
                Atime => s.st_atime, Mtime => s.st_mtime, Ctime => s.st_ctime,
            }),
            Answer::Statx(s) => set_field!(field, with_type(s.stx_mode.into()), {
                Size => s.stx_size, Uid => s.stx_uid, Gid => s.stx_gid, Mode => s.stx_mode, Nlink => s.stx_nlink,
                Atime => s.stx_atime.tv_sec, Mtime => s.stx_mtime.tv_sec, Ctime => s.stx_ctime.tv_sec,
            }),
            Answer::Statfs(s) => {
                let blocks = value / (s.f_bsize as u64).max(1);
                set_space(field, blocks, [&mut s.f_blocks, &mut s.f_bfree, &mut s.f_bavail]);
            }
            Answer::Statvfs(s) => {
                let blocks = value / s.f_frsize.max(1);
                set_space(field, blocks, [&mut s.f_blocks, &mut s.f_bfree, &mut s.f_bavail]);
            }
            _ => {}
        }
    }

    pub fn add_mount_flags(&mut self, flags: libc::c_ulong) {
        match self {
            Answer::Statfs(status) => status.f_flags |= flags as libc::c_long,
            Answer::Statvfs(status) => status.f_flag |= flags,
            _ => {}
        }
    }
}

/// A file system of another size has as much in use as the real one.
fn set_space(field: Field, blocks: u64, [total, free, available]: [&mut u64; 3]) {
    match field {
        Field::Size => {
            *free = blocks.saturating_sub(total.saturating_sub(*free));
            *total = blocks;
        }
        Field::Free => *free = blocks,
        _ => return,
    }
    *available = *free;
}
