//! Finding scenario files.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Source;
use crate::scenario::{Invalid, is_toml};

/// A search passes over these, and whatever is hidden.
const OTHERS_FOLDERS: &[&str] = &["target", "node_modules"];
const OTHERS_FILES: &[&str] =
    &["Cargo.toml", "clippy.toml", "pyproject.toml", "rust-toolchain.toml", "rustfmt.toml"];
/// With one of these at its top, even misspelt, a file was meant as a scenario.
const TELLING_KEYS: &[&str] = &["step", "fault", "expect"];
/// A file with nothing but these is an unfinished scenario.
const OTHER_KEYS: &[&str] =
    &["name", "description", "tags", "seed", "timeout", "env", "profile", "requires", "run"];
/// A larger file is not read to tell whose it is, and so counts as a broken scenario.
const LARGEST_FOREIGN: u64 = 16 << 20;

#[derive(Default)]
struct Search {
    /// By real path, so that each comes once and in a fixed order.
    files: BTreeMap<PathBuf, Source>,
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
    (search.files.into_values().collect(), search.problems)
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
            Err(error) if wanted => Err(error),
            _ => Ok(()),
        };
        if let Err(error) = result {
            self.problems.push(Invalid::new(format!("cannot read {}: {error}", path.display())));
        }
    }

    fn file(&mut self, path: &Path, named: bool) {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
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

/// Whether a file is well-formed TOML that nobody meant as a scenario. When in doubt it is not, so
/// that a broken scenario is never passed over.
pub(super) fn is_foreign(path: &Path) -> bool {
    let read = || {
        fs::metadata(path).ok().filter(|status| status.len() <= LARGEST_FOREIGN)?;
        let text =
            fs::read_to_string(path).ok().filter(|text| crate::scenario::is_small_enough(text))?;
        text.trim_start_matches('\u{feff}').parse::<toml::Table>().ok()
    };
    let Some(table) = read() else { return false };
    let resembles = |key: &String, known: &[&str]| {
        let key: String = key.to_lowercase().chars().take(32).collect();
        known.iter().any(|known| strsim::osa_distance(&key, known) <= 1)
    };
    // Steps or faults under a wrong heading.
    let holds_steps = |value: &toml::Value| {
        let mut items = value.as_array().into_iter().flatten();
        items.any(|item| item.get("run").is_some() || item.get("expect").is_some())
    };
    !table.iter().any(|(key, value)| resembles(key, TELLING_KEYS) || holds_steps(value))
        && !table.keys().all(|key| resembles(key, OTHER_KEYS))
}
