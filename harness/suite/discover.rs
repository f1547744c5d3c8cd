//! Finding scenario files.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Source, recognise};
use crate::scenario::{Invalid, is_toml};

/// A search passes over these, and whatever is hidden.
const OTHERS_FOLDERS: &[&str] = &["target", "node_modules"];
const OTHERS_FILES: &[&str] =
    &["Cargo.toml", "clippy.toml", "pyproject.toml", "rust-toolchain.toml", "rustfmt.toml"];

#[derive(Default)]
struct Search {
    /// By real path, so that each comes once and in a fixed order.
    files: BTreeMap<PathBuf, Source>,
    /// Scenarios that a search would miss for their names, by real path.
    misnamed: BTreeMap<PathBuf, PathBuf>,
    folders: HashSet<PathBuf>,
    problems: Vec<Invalid>,
}

pub(super) fn find(paths: &[PathBuf]) -> (Vec<Source>, Vec<Invalid>) {
    let mut search = Search::default();
    if paths.is_empty() {
        let usual = Path::new("scenarios");
        search.visit(if usual.is_dir() { usual } else { Path::new(".") }, true);
    }
    for path in paths {
        search.visit(path, true);
    }
    // One that was named too, or that a `*.toml` links to, is not missed.
    search.misnamed.retain(|real, _| !search.files.contains_key(real));
    search.problems.extend(search.misnamed.values().map(|path| misnamed(path)));
    (search.files.into_values().collect(), search.problems)
}

fn misnamed(path: &Path) -> Invalid {
    let path = path.strip_prefix(".").unwrap_or(path).display();
    Invalid::new(format!(
        "{path}: it holds a scenario's steps, but a search takes only *.toml; \
         end its name in .toml to run it, or in .off to leave it out"
    ))
}

fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

impl Search {
    fn visit(&mut self, path: &Path, named: bool) {
        let wanted = named || is_toml(path);
        let result = match fs::metadata(path) {
            Ok(status) if status.is_dir() => self.folder(path),
            // Reading a pipe that nobody asked for would hang.
            Ok(status) if wanted && (named || status.is_file()) => {
                self.file(path, named);
                Ok(())
            }
            Ok(status) if status.is_file() && recognise::is_misnamed_scenario(path) => {
                self.misnamed.insert(real_path(path), path.to_owned());
                Ok(())
            }
            Err(error) if wanted => Err(error),
            _ => Ok(()),
        };
        if let Err(error) = result {
            self.problems.push(Invalid::new(format!("cannot read {}: {error}", path.display())));
        }
    }

    fn file(&mut self, path: &Path, named: bool) {
        let real = real_path(path);
        let path = if named { path } else { path.strip_prefix(".").unwrap_or(path) }.to_owned();
        self.files.entry(real).or_insert(Source { path, named }).named |= named;
    }

    fn folder(&mut self, path: &Path) -> io::Result<()> {
        if !self.folders.insert(path.canonicalize()?) {
            return Ok(());
        }
        let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort();
        for name in names {
            let is_others = OTHERS_FOLDERS.iter().chain(OTHERS_FILES).any(|other| name == *other);
            if !is_others && !name.as_bytes().starts_with(b".") {
                self.visit(&path.join(name), false);
            }
        }
        Ok(())
    }
}
