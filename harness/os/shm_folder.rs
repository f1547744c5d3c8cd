//! Files under /dev/shm. Names come from targets, so nothing here follows a symbolic link or
//! leaves the folder.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use shmfault_engine::call::SHM_FOLDER;

use super::link_to;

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
        let folder = open_folder(&path.join(part))?;
        path = link_to(&folder).into();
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

/// Removes `name` and all below it, as far as `goes` accepts them. A folder stays if anything in it does.
pub fn remove(name: &[u8], goes: &impl Fn(&Metadata) -> bool) -> io::Result<()> {
    let status = at(name, |path| fs::symlink_metadata(path))?;
    if !goes(&status) {
        return Ok(());
    }
    if !status.is_dir() {
        return at(name, |path| fs::remove_file(path));
    }
    // A target may have taken away our rights.
    let rights = fs::Permissions::from_mode(status.permissions().mode() | 0o700);
    let _ = at(name, |path| fs::set_permissions(link_to(&open_folder(path)?), rights));
    for entry in entries(name)? {
        remove(&entry, goes)?;
    }
    match at(name, |path| fs::remove_dir(path)) {
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
        removed => removed,
    }
}

/// The whole names of what lies in the folder `name`.
pub fn entries(name: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    let listing = at(name, |path| fs::read_dir(link_to(&open_folder(path)?)))?;
    listing.map(|entry| Ok([name, b"/", entry?.file_name().as_bytes()].concat())).collect()
}

/// Fails on a link.
fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?)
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
