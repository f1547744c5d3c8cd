//! The user's own files under /dev/shm, which a run must neither hide nor remove.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use shmfault_engine::call::SHM_FOLDER;

use super::job::{find_program, programs};
use crate::scenario::Scenario;

#[derive(Clone, Default)]
pub struct Work {
    /// The entries of /dev/shm in which the working folder, TMPDIR, a program or a script lies.
    pub kept: Vec<Vec<u8>>,
    /// Whether the user works in /dev/shm itself, so that ordinary files made there are work too.
    pub is_at_top: bool,
    /// Whether that holds or some step's `cwd` is /dev/shm itself. Either rules out namespaces.
    pub has_step_at_top: bool,
}

pub fn under_shm(scenario: &Scenario) -> Work {
    let here = std::env::current_dir().unwrap_or_default().join(&scenario.folder);
    let mut folders = vec![here.clone()];
    let mut files: Vec<PathBuf> =
        std::env::var_os("TMPDIR").map(PathBuf::from).into_iter().collect();
    for program in programs(scenario) {
        let folder = program.cwd.as_ref().map_or(here.clone(), |cwd| here.join(cwd));
        let Some((name, arguments)) = program.argv.split_first() else { continue };
        files.extend(find_program(name, scenario).map(|path| folder.join(path)));
        // An argument directly in /dev/shm names an object. One in a folder there names work.
        let is_in_subfolder = |path: &&Path| {
            path.strip_prefix(SHM_FOLDER).is_ok_and(|rest| rest.components().count() > 1)
        };
        files.extend(arguments.iter().map(Path::new).filter(is_in_subfolder).map(PathBuf::from));
        folders.extend((folder != here).then_some(folder));
    }
    let device = |path: &Path| rustix::fs::stat(path).ok().map(|status| status.st_dev);
    let shm_device = device(SHM_FOLDER.as_ref());
    // `None` outside /dev/shm, and `Some(None)` for the folder itself.
    let top = |path: &PathBuf| {
        let real = (device(path) == shm_device).then(|| path.canonicalize().ok())??;
        Some(real.strip_prefix(SHM_FOLDER).ok()?.iter().next().map(|top| top.as_bytes().to_vec()))
    };
    let tops: Vec<_> = folders.iter().map(top).collect();
    let (is_at_top, has_step_at_top) = (tops[0] == Some(None), tops.contains(&Some(None)));
    let mut kept: Vec<_> =
        tops.into_iter().chain(files.iter().map(top)).flatten().flatten().collect();
    kept.sort();
    kept.dedup();
    Work { kept, is_at_top, has_step_at_top }
}
