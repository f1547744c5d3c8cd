//! The ledger's file, from which a later run can clean up after this one. Each change is one more line.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use shmfault_engine::call::SHM_FOLDER;

use super::intent::Intent;
use super::{Identity, Ledger, Owned};

#[derive(Default)]
pub(super) struct LedgerFile {
    /// Empty in a ledger that was recovered.
    path: PathBuf,
    open: Option<File>,
    lines: usize,
    lines_after_compacting: usize,
}

impl LedgerFile {
    /// It is created when there is something to write.
    pub fn at(path: PathBuf) -> LedgerFile {
        LedgerFile { path, ..LedgerFile::default() }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Line {
    /// Ids and inodes mean something only on this boot and in these namespaces.
    Space(String),
    Began(SystemTime),
    Guest(u64),
    Intent(i32, Intent),
    Settled(i32, Intent),
    Claim(Owned, Identity),
}

fn space() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let device = fs::metadata(SHM_FOLDER).map_or(0, |status| status.dev());
    format!("{} {:?} {device}", boot.trim(), fs::read_link("/proc/self/ns/ipc").unwrap_or_default())
}

impl Ledger {
    /// The ledger that a dead run left at `path`, if its objects are within reach from here.
    pub fn recover(path: &Path) -> Option<Ledger> {
        let mut ledger = Ledger::default();
        for line in serde_json::Deserializer::from_slice(&fs::read(path).ok()?)
            .into_iter()
            .map_while(Result::ok)
        {
            match line {
                Line::Space(theirs) if theirs != space() => return None,
                line => ledger.apply(line),
            }
        }
        Some(ledger)
    }

    fn apply(&mut self, line: Line) {
        match line {
            Line::Space(_) => {}
            Line::Began(time) => self.began = Some(time),
            Line::Guest(inode) => _ = self.guests.insert(inode),
            Line::Intent(tid, intent) => self.intents.entry(tid).or_default().push(intent),
            Line::Settled(tid, intent) => {
                let open = self.intents.entry(tid).or_default();
                open.retain(|other| *other != intent);
                if open.is_empty() {
                    self.intents.remove(&tid);
                }
            }
            Line::Claim(owned, identity) => {
                if matches!(owned, Owned::Name(_)) {
                    self.inodes.insert(identity.0);
                }
                self.claims.insert(owned, identity);
            }
        }
    }

    pub(super) fn write(&mut self, line: Line) {
        if let Err(error) = self.append(&line) {
            self.write_error.get_or_insert(error);
        }
        self.apply(line);
    }

    fn append(&mut self, line: &Line) -> io::Result<()> {
        if self.file.path.as_os_str().is_empty() {
            return Ok(());
        }
        if self.file.open.is_none() || self.file.lines > 2 * self.file.lines_after_compacting + 4096
        {
            self.compact()?;
        }
        self.file.lines += 1;
        self.file.open.as_mut().map_or(Ok(()), |file| file.write_all(&serde_json::to_vec(line)?))
    }

    /// Drops the claims on objects that are gone, and writes the file afresh.
    fn compact(&mut self) -> io::Result<()> {
        self.claims.retain(|owned, identity| owned.identity() == Some(*identity));
        self.inodes = self
            .claims
            .iter()
            .filter(|(owned, _)| matches!(owned, Owned::Name(_)))
            .map(|(_, identity)| identity.0)
            .collect();
        let claims =
            self.claims.iter().map(|(owned, identity)| Line::Claim(owned.clone(), *identity));
        let intents = self.open_intents().map(|(tid, intent)| Line::Intent(tid, intent.clone()));
        let fresh = self.file.path.with_extension("new");
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&fresh)?;
        let (mut text, mut lines) = (BufWriter::new(file), 0);
        let head = [Line::Space(space())].into_iter().chain(self.began.map(Line::Began));
        for line in
            head.chain(self.guests.iter().copied().map(Line::Guest)).chain(claims).chain(intents)
        {
            serde_json::to_writer(&mut text, &line)?;
            lines += 1;
        }
        let file = text.into_inner()?;
        self.files_after_compacting = self.inodes.len();
        fs::rename(fresh, &self.file.path)?;
        (self.file.open, self.file.lines, self.file.lines_after_compacting) =
            (Some(file), lines, lines);
        Ok(())
    }
}
