//! The user's own files under /dev/shm, which a run must neither hide nor remove.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use shmfault_engine::call::SHM_FOLDER;

use crate::os::shm_folder;

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Work {
    /// The entries of /dev/shm in which the working folder, TMPDIR, a program or a script lies.
    pub kept: Vec<Vec<u8>>,
    /// Whether the user works in /dev/shm itself, so that ordinary files made there are work too.
    pub is_at_top: bool,
    /// Whether that holds or some step's `cwd` is /dev/shm itself. Either rules out namespaces.
    pub has_step_at_top: bool,
}

/// Where a path lies.
#[derive(PartialEq)]
enum Position {
    Outside,
    /// It is /dev/shm itself.
    Top,
    /// It is this entry of /dev/shm, or lies below it.
    Below(Vec<u8>),
}

fn position(path: &Path) -> Position {
    let device = |path: &Path| rustix::fs::stat(path).ok().map(|status| status.st_dev);
    let shm = Path::new(SHM_FOLDER);
    if device(path) != device(shm) {
        return Position::Outside;
    }
    let (Ok(real), Ok(shm)) = (path.canonicalize(), shm.canonicalize()) else {
        return Position::Outside;
    };
    match real.strip_prefix(shm).map(|rest| rest.iter().next()) {
        Ok(Some(entry)) => Position::Below(entry.as_bytes().to_vec()),
        Ok(None) => Position::Top,
        Err(_) => Position::Outside,
    }
}

impl Work {
    /// From the working folder, the steps' own folders, and the files that the run needs.
    pub fn of(here: &Path, folders: &[PathBuf], files: &[PathBuf]) -> Work {
        let here = position(here);
        let is_at_top = here == Position::Top;
        let folders: Vec<_> = folders.iter().map(|folder| position(folder)).chain([here]).collect();
        let has_step_at_top = folders.contains(&Position::Top);
        let mut kept = Vec::new();
        for position in folders.into_iter().chain(files.iter().map(|file| position(file))) {
            if let Position::Below(entry) = position {
                kept.push(entry);
            }
        }
        kept.sort();
        kept.dedup();
        Work { kept, is_at_top, has_step_at_top }
    }

    pub fn holds(&self, name: &[u8]) -> bool {
        self.kept.iter().any(|kept| kept == shm_folder::top_of(name))
    }
}
