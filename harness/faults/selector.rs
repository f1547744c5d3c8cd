//! Which calls a fault concerns.

use serde::{Deserialize, Serialize};
use shmfault_engine::glob;
use shmfault_engine::op::Ops;

use crate::vocabulary::number;

const MAX_NAME: usize = 255;
const MAX_PATH: usize = 1024;

/// Which calls a fault concerns. All parts must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Selector {
    /// Never empty, and narrowed to the operations that the other parts can apply to.
    #[serde(with = "OpsAsNumber")]
    pub ops: Ops,
    /// Without the leading `/`.
    pub name: Option<Glob>,
    pub key: Option<Key>,
    pub path: Option<Glob>,
    /// Bit N is set if `cmd` N is selected. Zero selects all.
    pub cmds: u32,
    /// Holds when a call's `flags & flags_mask == flags`.
    pub flags: u64,
    pub flags_mask: u64,
    pub min_size: u64,
    pub exe: Option<Glob>,
    /// Indexes into the scenario's steps. Empty selects all.
    pub steps: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Ops")]
struct OpsAsNumber(u64);

/// A pattern of `shmfault_engine::glob`, without the `!` that negates it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Glob {
    pub pattern: String,
    pub negated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Key {
    Any,
    Is(i32),
}

impl Selector {
    /// All calls of these operations on shared memory.
    pub(crate) fn of(ops: Ops) -> Selector {
        Selector { ops, ..Selector::default() }
    }

    /// The calls of these operations on the same objects, whoever makes them.
    pub(crate) fn same_objects(&self, ops: Ops) -> Selector {
        Selector {
            name: self.name.clone(),
            key: self.key,
            path: self.path.clone(),
            ..Selector::of(ops)
        }
    }

    pub(crate) fn names_no_object(&self) -> bool {
        self.name.is_none() && self.key.is_none() && self.path.is_none()
    }
}

impl Glob {
    pub(crate) fn plain(pattern: &str) -> Glob {
        Glob { pattern: pattern.into(), negated: false }
    }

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
    pub(crate) fn path(word: &str) -> Result<Glob, String> {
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
    pub(crate) fn exe(word: &str) -> Result<Glob, String> {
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
    pub(crate) fn parse(word: &str) -> Result<Key, String> {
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
