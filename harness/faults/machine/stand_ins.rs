//! The files that stand in for text under /proc and /sys. The target's `open` is led to a real file
//! that holds the false text, which is written afresh whenever the target goes back to its start.

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

use shmfault_shim::locate::without_deleted_mark;

pub struct StandIns {
    prefix: PathBuf,
    /// The paths that have been stood in for. A stand-in's name ends in its index here.
    sources: Vec<Vec<u8>>,
    indexes: HashMap<Vec<u8>, usize>,
    /// By thread, the stand-ins that are about to be opened.
    offered: HashMap<i32, PathBuf>,
    served: u64,
}

impl StandIns {
    pub fn new(prefix: PathBuf) -> StandIns {
        StandIns {
            prefix,
            sources: Vec::new(),
            indexes: HashMap::new(),
            offered: HashMap::new(),
            served: 0,
        }
    }

    pub fn offer(&mut self, tid: i32, source: &[u8], text: &[u8]) -> io::Result<PathBuf> {
        self.withdraw(tid);
        let index = *self.indexes.entry(source.to_vec()).or_insert_with(|| {
            self.sources.push(source.to_vec());
            self.sources.len() - 1
        });
        self.served += 1;
        let mut path = self.prefix.clone();
        path.as_mut_os_string().push(format!("{}-{index}", self.served));
        let mut file = OpenOptions::new().write(true).create_new(true).open(&path)?;
        self.offered.insert(tid, path.clone());
        file.set_permissions(fs::Permissions::from_mode(0o644))?;
        file.write_all(text).map(|()| path)
    }

    /// The thread has made its call, so its stand-in needs no name any more.
    pub fn withdraw(&mut self, tid: i32) {
        if let Some(path) = self.offered.remove(&tid) {
            let _ = fs::remove_file(path);
        }
    }

    /// The path that the file behind a link in /proc stands in for.
    pub fn source_of(&self, link: &str) -> Option<Vec<u8>> {
        let path = fs::read_link(link).ok()?.into_os_string().into_vec();
        let name = without_deleted_mark(&path).strip_prefix(self.prefix.as_os_str().as_bytes())?;
        self.sources
            .get(str::from_utf8(name).ok()?.rsplit('-').next()?.parse::<usize>().ok()?)
            .cloned()
    }
}

/// Puts new text into the stand-in behind a link in /proc.
pub fn rewrite(link: &str, text: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(link)?;
    file.write_all(text)?;
    file.set_len(text.len() as u64)
}
