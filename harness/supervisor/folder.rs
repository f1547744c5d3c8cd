//! The folder that holds a run's shim, region, ledger and scratch space.
//!
//! Other users may pass through it, as a target may change its uid, but not list it or write in it.
//! What such a target has to write therefore has a secret name. The supervisor holds a lock on the
//! folder, so one that is not locked is a dead run's.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use shmfault_engine::call::SHM_FOLDER;

use super::job::random;
use crate::outcome::RunError;

const PREFIX: &str = "shmfault-run-";
pub const LEDGER: &str = "ledger";
pub const REGION_PREFIX: &str = "region-";
/// Leaves room for the names inside within what a shim keeps of its run's variable.
const LONGEST_PLACE: usize = 160;
/// A page of the region that cannot be stored would be a SIGBUS in some target.
const LEAST_FREE: u64 = 4 << 20;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct RunFolder {
    #[serde(with = "crate::text::any_path")]
    pub path: PathBuf,
    /// Each stays secret if another is given away.
    secrets: [u64; 3],
}

/// Where runs' folders may be, best first.
pub fn places() -> Vec<PathBuf> {
    let given = |name| {
        std::env::var_os(name)
            .filter(|path| !path.is_empty())
            .and_then(|path| std::path::absolute(path).ok())
    };
    let mut places: Vec<PathBuf> =
        [given("TMPDIR"), Some("/tmp".into()), Some("/var/tmp".into()), given("XDG_RUNTIME_DIR")]
            .into_iter()
            .flatten()
            .collect();
    places.dedup();
    places
}

/// Why the loader could not take the shim from `place`.
pub fn unfitness(place: &Path) -> Option<&'static str> {
    let is_closed =
        |folder: &Path| fs::metadata(folder).is_ok_and(|status| status.mode() & 0o001 == 0);
    let bytes = place.as_os_str().as_bytes();
    if bytes.iter().any(|byte| b": $".contains(byte)) {
        Some("LD_PRELOAD cannot hold a path with a space, a colon or a dollar sign")
    } else if bytes.len() > LONGEST_PLACE {
        Some("its path is too long")
    } else if place.canonicalize().is_ok_and(|real| real.starts_with(SHM_FOLDER)) {
        Some("it is under /dev/shm, which runs replace")
    } else if rustix::fs::statvfs(place)
        .is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
    {
        Some("it is mounted noexec")
    } else if rustix::process::geteuid().is_root() && place.ancestors().any(is_closed) {
        Some("a target that changes its uid could not enter it")
    } else {
        None
    }
}

/// The folders of this user's runs, living or dead.
pub fn all() -> impl Iterator<Item = PathBuf> {
    let is_ours = |entry: &fs::DirEntry| {
        entry
            .file_name()
            .as_bytes()
            .strip_prefix(PREFIX.as_bytes())
            .is_some_and(|id| id.len() == 12 && id.iter().all(u8::is_ascii_hexdigit))
            && entry.metadata().is_ok_and(|status| {
                status.is_dir() && status.uid() == rustix::process::geteuid().as_raw()
            })
    };
    let entries =
        places().into_iter().filter_map(|place| fs::read_dir(place).ok()).flatten().flatten();
    entries.filter(is_ours).map(|entry| entry.path())
}

impl RunFolder {
    /// Names a folder, but does not create it.
    pub fn choose() -> Result<RunFolder, RunError> {
        let mut refusals = Vec::new();
        for place in places() {
            match unfitness(&place) {
                None => {
                    return Ok(RunFolder {
                        path: place.join(format!("{PREFIX}{:012x}", random()? >> 16)),
                        secrets: [random()?, random()?, random()?],
                    });
                }
                Some(reason) => refusals.push(format!("{}: {reason}", place.display())),
            }
        }
        Err(RunError::Tool(format!(
            "there is no place for the shim; set TMPDIR to one ({})",
            refusals.join("; ")
        )))
    }

    /// Creates and locks the folder. The lock lasts as long as the file that is returned.
    pub fn create(&self) -> Result<File, RunError> {
        let create = || loop {
            DirBuilder::new().mode(0o700).create(&self.path)?;
            // Until it is locked, another run may take it for a dead one's and remove it.
            let Ok(folder) = File::open(&self.path) else { continue };
            rustix::fs::flock(&folder, rustix::fs::FlockOperation::LockExclusive)?;
            if folder.metadata()?.nlink() == 0 {
                continue;
            }
            let space = rustix::fs::fstatvfs(&folder)?;
            if space.f_blocks != 0 && space.f_bavail.saturating_mul(space.f_frsize) < LEAST_FREE {
                fs::remove_dir(&self.path)?;
                return Err(io::Error::from_raw_os_error(libc::ENOSPC));
            }
            folder.set_permissions(fs::Permissions::from_mode(if is_shared() {
                0o711
            } else {
                0o700
            }))?;
            return Ok(folder);
        };
        create().map_err(|error| self.unusable(error))
    }

    /// For a failure to create the folder, or something in it.
    pub fn unusable(&self, error: io::Error) -> RunError {
        let place = self.path.parent().unwrap_or(&self.path).display();
        RunError::Tool(format!(
            "cannot use the temporary folder {place}: {error}. Set TMPDIR to another"
        ))
    }

    fn secret(&self, prefix: &str, index: usize) -> PathBuf {
        self.path.join(format!("{prefix}{:016x}", self.secrets[index]))
    }

    pub fn shim(&self) -> PathBuf {
        self.path.join("shim.so")
    }

    pub fn ledger(&self) -> PathBuf {
        self.path.join(LEDGER)
    }

    pub fn region(&self) -> PathBuf {
        self.secret(REGION_PREFIX, 0)
    }

    pub fn text_prefix(&self) -> PathBuf {
        self.secret("text-", 1)
    }

    pub fn scratch(&self) -> PathBuf {
        self.secret("", 2)
    }
}

/// Removes a file, or a folder with all in it, even where a target took away our rights.
pub fn remove_all(path: &Path) -> io::Result<()> {
    if !fs::symlink_metadata(path)?.is_dir() {
        return fs::remove_file(path);
    }
    fs::remove_dir_all(path).or_else(|_| {
        fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
        fs::read_dir(path)?.try_for_each(|entry| remove_all(&entry?.path()))?;
        fs::remove_dir(path)
    })
}

/// Whether targets can take other uids, so that what they use must be open to all who know its name.
pub fn is_shared() -> bool {
    rustix::process::geteuid().is_root()
}

/// The mode for a file that targets write.
pub fn writable_mode() -> fs::Permissions {
    fs::Permissions::from_mode(if is_shared() { 0o666 } else { 0o600 })
}
