//! The user's own files under /dev/shm, which a run must neither hide nor remove.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use shmfault_engine::call::SHM_FOLDER;

use super::job::{find_program, programs};
use crate::scenario::Scenario;

/// The entries of /dev/shm in which the working folder, TMPDIR, a program or a script lies. `None`
/// if the work is done in /dev/shm itself.
pub fn under_shm(scenario: &Scenario) -> Option<Vec<Vec<u8>>> {
    let here = std::env::current_dir().unwrap_or_default().join(&scenario.folder);
    let mut folders = vec![here.clone()];
    let mut files: Vec<PathBuf> =
        std::env::var_os("TMPDIR").map(PathBuf::from).into_iter().collect();
    for program in programs(scenario) {
        let folder = program.cwd.as_ref().map_or(here.clone(), |cwd| here.join(cwd));
        let (name, arguments) = program.argv.split_first()?;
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
    let top = |path: &PathBuf| {
        let real = (device(path) == shm_device).then(|| path.canonicalize().ok())??;
        Some(real.strip_prefix(SHM_FOLDER).ok()?.iter().next().map(|top| top.as_bytes().to_vec()))
    };
    let mut kept = folders.iter().filter_map(top).collect::<Option<Vec<_>>>()?;
    kept.extend(files.iter().filter_map(top).flatten());
    kept.sort();
    kept.dedup();
    Some(kept)
}
