//! Files under /dev/shm. Names come from targets, so nothing here follows a symbolic link or
//! leaves the folder.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use shmfault_engine::call::SHM_FOLDER;

/// The path of `name` as a target would spell it.
pub fn path_of(name: &[u8]) -> Vec<u8> {
    [SHM_FOLDER.as_bytes(), b"/", name].concat()
}

/// The part of `name` that lies directly in /dev/shm.
pub fn top_of(name: &[u8]) -> &[u8] {
    name.split(|byte| *byte == b'/').next().unwrap_or_default()
}

/// Calls `with` on a path for `name` in which only the last part can be a link.
fn at<T>(name: &[u8], with: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let mut parts: Vec<_> = name.split(|byte| *byte == b'/').map(OsStr::from_bytes).collect();
    if parts.iter().any(|part| matches!(part.as_bytes(), b"" | b"." | b"..")) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let last = parts.pop().unwrap_or_default();
    let mut path = PathBuf::from(SHM_FOLDER);
    let mut _open: Option<OwnedFd> = None;
    for part in parts {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = rustix::fs::open(path.join(part), flags, Mode::empty())?;
        path = format!("/proc/self/fd/{}", folder.as_raw_fd()).into();
        _open = Some(folder);
    }
    with(&path.join(last))
}

pub fn status(name: &[u8]) -> Option<Metadata> {
    at(name, |path| fs::symlink_metadata(path)).ok()
}

/// Opens a regular file for reading and writing.
pub fn open(name: &[u8]) -> io::Result<File> {
    let file = at(name, |path| options().open(path))?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

pub fn create(name: &[u8], mode: u32) -> io::Result<File> {
    let file = at(name, |path| options().create_new(true).mode(0o600).open(path))?;
    file.set_permissions(fs::Permissions::from_mode(mode))?;
    Ok(file)
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

/// Removes `name` and all below it, but for the files that `stays` accepts and the folders that hold them.
pub fn remove(name: &[u8], stays: &impl Fn(&Metadata) -> bool) -> io::Result<()> {
    let status = at(name, |path| fs::symlink_metadata(path))?;
    if stays(&status) {
        return Ok(());
    }
    if !status.is_dir() {
        return at(name, |path| fs::remove_file(path));
    }
    // A target may have taken away our rights. The descriptor makes sure that this is no link.
    let list = |path: &Path| {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = rustix::fs::open(path, flags, Mode::empty())?;
        let path = format!("/proc/self/fd/{}", folder.as_raw_fd());
        let _ = fs::set_permissions(
            &path,
            fs::Permissions::from_mode(status.permissions().mode() | 0o700),
        );
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()
    };
    for entry in at(name, list)? {
        remove(&[name, b"/", entry.as_bytes()].concat(), stays)?;
    }
    at(name, |path| fs::remove_dir(path)).or_else(|error| {
        if error.kind() == io::ErrorKind::DirectoryNotEmpty { Ok(()) } else { Err(error) }
    })
}

/// The names directly in /dev/shm.
pub fn names() -> Vec<Vec<u8>> {
    let entries = fs::read_dir(SHM_FOLDER).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().into_vec()).collect()
}

/// How many there are, if /dev/shm is a tmpfs, whose folders have a size of 20 for each entry.
pub fn count() -> usize {
    fs::metadata(SHM_FOLDER).map_or(0, |status| status.len() as usize / 20).saturating_sub(2)
}

pub fn change_owner(name: &[u8], uid: u32, gid: u32) -> io::Result<()> {
    at(name, |path| std::os::unix::fs::lchown(path, Some(uid), Some(gid)))
}
