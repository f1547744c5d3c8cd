//! Globs and keys, as selectors and call patterns give them.

use shmfault_engine::glob;

use super::{Glob, Key};
use crate::vocabulary::number;

const MAX_NAME: usize = 255;
const MAX_PATH: usize = 1024;

impl Glob {
    /// A glob on the names under /dev/shm. The folder itself is `.`.
    pub(crate) fn name(word: &str) -> Result<Glob, String> {
        let (negated, name) = negation(word);
        let name = match inside_dev_shm(name) {
            Some("") => ".",
            Some(name) => name,
            None => name.trim_start_matches('/'),
        };
        Glob::checked(negated, name, MAX_NAME)
    }

    /// A glob on absolute paths outside /dev/shm.
    pub(super) fn path(word: &str) -> Result<Glob, String> {
        let (negated, path) = negation(word);
        let glob = Glob::checked(negated, path, MAX_PATH)?;
        if let Some(name) = inside_dev_shm(path) {
            let name = if name.is_empty() { "." } else { name };
            return Err(format!("objects under /dev/shm are selected by `name`: name={name}"));
        }
        if !path.starts_with(['/', '*']) {
            return Err("`path` must be absolute; `name` selects objects under /dev/shm".into());
        }
        Ok(glob)
    }

    /// A glob on the file names of executables.
    pub(super) fn exe(word: &str) -> Result<Glob, String> {
        if word.contains('/') {
            return Err("`exe` matches the executable's file name, without its folder".into());
        }
        let (negated, name) = negation(word);
        Glob::checked(negated, name, MAX_NAME)
    }

    pub(crate) fn has_name(&self, name: &[u8]) -> bool {
        glob::selects_name(self.pattern.as_bytes(), self.negated, name)
    }

    fn checked(negated: bool, pattern: &str, limit: usize) -> Result<Glob, String> {
        if pattern.is_empty() || pattern.contains('\0') {
            return Err("a glob that is empty or holds NUL matches nothing".into());
        }
        if pattern.len() > limit {
            return Err(format!("this glob is longer than the limit of {limit} bytes"));
        }
        Ok(Glob { pattern: pattern.into(), negated })
    }
}

impl Key {
    pub(super) fn parse(word: &str) -> Result<Key, String> {
        if word == "*" { Ok(Key::Any) } else { number::key(word).map(Key::Is) }
    }
}

fn negation(word: &str) -> (bool, &str) {
    word.strip_prefix('!').map_or((false, word), |rest| (true, rest))
}

fn inside_dev_shm(path: &str) -> Option<&str> {
    let rest = path.strip_prefix("/dev/shm")?;
    (rest.is_empty() || rest.starts_with('/')).then(|| rest.trim_start_matches('/'))
}
