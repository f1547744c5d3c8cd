//! Choosing among a suite's scenarios.

use std::str::FromStr;

use super::{Entry, Suite};

/// Which scenarios are wanted. Each list that is not empty must have a match.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Substrings of a name or a path.
    pub filters: Vec<String>,
    pub tags: Vec<String>,
}

impl Selection {
    fn includes(&self, entry: &Entry) -> bool {
        let path = entry.path.to_string_lossy();
        let occurs = |filter: &String| entry.name.contains(filter) || path.contains(filter);
        let is_had = |tag: &String| entry.tags.iter().any(|own| own.eq_ignore_ascii_case(tag));
        (self.filters.is_empty() || self.filters.iter().any(occurs))
            && (self.tags.is_empty() || self.tags.iter().any(is_had))
    }
}

/// One of several parts of a suite, written `K/N` with K from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    number: usize,
    of: usize,
}

impl Shard {
    /// Whether the item at `index` is dealt to this shard.
    pub(crate) fn holds(self, index: usize) -> bool {
        index % self.of == self.number - 1
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(number, of): (&str, &str)| {
            Some(Shard { number: number.trim().parse().ok()?, of: of.trim().parse().ok()? })
        };
        let shard = text.split_once('/').and_then(parse);
        let shard = shard.filter(|shard| (1..=shard.of).contains(&shard.number));
        shard.ok_or("expected K/N with K from 1 to N, such as 2/4")
    }
}

impl Suite {
    /// Keeps the scenarios that `selection` wants.
    pub fn select(&mut self, selection: &Selection) {
        self.entries.retain(|entry| selection.includes(entry));
    }

    /// Keeps one shard. Scenarios are dealt in turn, so shards differ in size by at most one, and
    /// it does not matter where the suite is checked out.
    pub fn shard(&mut self, shard: Shard) {
        let entries = std::mem::take(&mut self.entries).into_iter();
        self.entries = entries.skip(shard.number - 1).step_by(shard.of).collect();
    }
}
