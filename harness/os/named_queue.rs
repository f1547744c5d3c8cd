//! POSIX message queues. Names have no leading `/`.

use std::ffi::CString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::check;

/// Opens the queue in whichever way its permissions allow.
pub fn open(name: &[u8]) -> io::Result<File> {
    let name = CString::new(name)?;
    let open = |access: i32| {
        // SAFETY: the name is a C string, and the descriptor is new.
        unsafe {
            let fd =
                libc::syscall(libc::SYS_mq_open, name.as_ptr(), access | libc::O_CLOEXEC, 0, 0);
            check(fd).map(|fd| File::from_raw_fd(fd as i32))
        }
    };
    open(libc::O_RDONLY).or_else(|_| open(libc::O_WRONLY))
}

/// Whether another process has the queue open, of those that this user may look into.
pub fn is_open_elsewhere(name: &[u8]) -> bool {
    let identity = |status: Metadata| (status.dev(), status.ino());
    let Ok(wanted) = open(name).and_then(|queue| queue.metadata()).map(identity) else {
        return false;
    };
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let ending = [b"/", name].concat();
    // Only the link is read at first: a look at a file on a dead mount would hang.
    let has_the_name = |link: &PathBuf| {
        fs::read_link(link).is_ok_and(|to| to.as_os_str().as_bytes().ends_with(&ending))
    };
    entries("/proc".into())
        .flat_map(|process| entries(process.path().join("fd")).map(|fd| fd.path()))
        .filter(has_the_name)
        .any(|link| fs::metadata(link).map(identity).is_ok_and(|found| found == wanted))
}

pub fn remove(name: &[u8]) -> io::Result<()> {
    let name = CString::new(name)?;
    // SAFETY: the name is a C string.
    check(unsafe { libc::syscall(libc::SYS_mq_unlink, name.as_ptr()) }).map(drop)
}
