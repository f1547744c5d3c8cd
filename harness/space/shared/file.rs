//! The ledger's file, from which a later run can clean up after this one. Each change is one more line.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use shmfault_engine::call::SHM_FOLDER;

use super::intent::Intent;
use super::{Claim, Ledger, Sweep};
use crate::os::log::debug;
use crate::outcome::Object;

#[derive(Default)]
pub(super) struct LedgerFile {
    /// Empty in a ledger that was recovered, or could not be written.
    path: PathBuf,
    open: Option<File>,
    lines: usize,
    lines_after_compacting: usize,
    pub names_after_compacting: usize,
}

impl LedgerFile {
    /// It is created when there is something to write.
    pub fn at(path: PathBuf) -> LedgerFile {
        LedgerFile { path, ..LedgerFile::default() }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Line {
    /// Ids and inodes mean something only on the boot and in the namespaces that `machine` names.
    Head {
        machine: String,
        sweep: Sweep,
    },
    Intent(i32, Intent),
    Settled(i32, Intent),
    Claim(Object, Claim),
    NamelessFile(Claim),
}

fn this_machine() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let device = fs::metadata(SHM_FOLDER).map_or(0, |status| status.dev());
    format!("{} {:?} {device}", boot.trim(), fs::read_link("/proc/self/ns/ipc").unwrap_or_default())
}

impl Ledger {
    /// The ledger that a dead run left at `path`, if its objects are within reach from here.
    pub fn recover(path: &Path) -> Option<Ledger> {
        let text = fs::read(path).ok()?;
        let mut ledger = Ledger::default();
        for line in serde_json::Deserializer::from_slice(&text).into_iter().map_while(Result::ok) {
            match line {
                Line::Head { machine, .. } if machine != this_machine() => return None,
                line => ledger.apply(line),
            }
        }
        Some(ledger)
    }

    fn apply(&mut self, line: Line) {
        match line {
            Line::Head { sweep, .. } => self.sweep = sweep,
            Line::Intent(tid, intent) => self.intents.entry(tid).or_default().push(intent),
            Line::Settled(tid, intent) => {
                let open = self.intents.entry(tid).or_default();
                open.retain(|other| *other != intent);
                if open.is_empty() {
                    self.intents.remove(&tid);
                }
            }
            Line::Claim(Object::Name(name), claim) => {
                self.names.insert(name);
                self.files.insert(claim.identity.0, claim);
            }
            Line::Claim(object, claim) => _ = self.others.insert(object, claim),
            Line::NamelessFile(claim) => _ = self.files.insert(claim.identity.0, claim),
        }
    }

    pub(super) fn write(&mut self, line: Line) {
        if let Err(error) = self.append(&line) {
            // The run goes on from memory. Only if all its processes are killed is something left.
            debug!("cannot write the ledger: {error}");
            self.file.path.clear();
        }
        self.apply(line);
    }

    fn append(&mut self, line: &Line) -> io::Result<()> {
        if self.file.path.as_os_str().is_empty() {
            return Ok(());
        }
        let is_long = self.file.lines > 2 * self.file.lines_after_compacting + 4096;
        if self.file.open.is_none() || is_long {
            self.compact()?;
        }
        self.file.lines += 1;
        self.file.open.as_mut().map_or(Ok(()), |file| file.write_all(&serde_json::to_vec(line)?))
    }

    /// Drops the claims on objects that are gone, and writes the file afresh.
    fn compact(&mut self) -> io::Result<()> {
        let objects =
            self.names.iter().cloned().map(Object::Name).chain(self.others.keys().cloned());
        let claims: Vec<_> =
            objects.filter_map(|it| Some(Line::Claim(it.clone(), *self.claim_on(&it)?))).collect();
        let head = Line::Head { machine: this_machine(), sweep: self.sweep };
        let intents = self
            .intents
            .iter()
            .flat_map(|(tid, open)| open.iter().map(|intent| Line::Intent(*tid, intent.clone())));
        let intents: Vec<_> = intents.collect();

        let fresh = self.file.path.with_extension("new");
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&fresh)?;
        let mut text = BufWriter::new(file);
        for line in [&head].into_iter().chain(&claims).chain(&intents) {
            serde_json::to_writer(&mut text, line)?;
        }
        self.file.open = Some(text.into_inner()?);
        fs::rename(fresh, &self.file.path)?;
        self.file.lines = claims.len() + intents.len();
        self.file.lines_after_compacting = self.file.lines;

        // A file that is being renamed has none of its known names just now.
        if !self.open_intents().any(|intent| intent.origin.is_none()) {
            self.files.clear();
        }
        self.names.clear();
        self.others.clear();
        claims.into_iter().for_each(|claim| self.apply(claim));
        self.file.names_after_compacting = self.names.len();
        Ok(())
    }
}
