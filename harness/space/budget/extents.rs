//! Which pages of a file have memory.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{SeekFrom, seek};

use super::whole_pages;
use crate::os::page_size;

/// The pages that have been written or touched, from `start` on.
fn data_from(file: &File, start: u64) -> impl Iterator<Item = Range<u64>> {
    let mut at = start;
    std::iter::from_fn(move || {
        let data = seek(file, SeekFrom::Data(at)).ok()?;
        at = whole_pages(seek(file, SeekFrom::Hole(data)).ok()?.max(data + 1));
        Some(data..at)
    })
}

pub fn data(file: &File) -> Vec<Range<u64>> {
    data_from(file, 0).collect()
}

/// The other pages that overlap `range`.
pub fn holes(file: &File, range: Range<u64>) -> Vec<Range<u64>> {
    let mut at = range.start / page_size() * page_size();
    let end = whole_pages(range.end);
    let mut holes = Vec::new();
    for data in data_from(file, at).take_while(|data| data.start < end) {
        holes.push(at..data.start);
        at = data.end;
    }
    holes.push(at..end);
    holes.retain(|hole| !hole.is_empty());
    holes
}

/// The parts of `ranges` that are not in `known`. Both are in order.
pub fn without(ranges: &[Range<u64>], known: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut parts = Vec::new();
    for range in ranges {
        let mut at = range.start;
        let later = &known[known.partition_point(|old| old.end <= at)..];
        for old in later.iter().take_while(|old| old.start < range.end) {
            parts.push(at..old.start);
            at = old.end;
        }
        parts.push(at..range.end);
    }
    parts.retain(|part| !part.is_empty());
    parts
}

/// The bytes that `fallocate` has set aside and nothing has touched yet.
pub fn reserved(file: &File) -> u64 {
    let allocated = file.metadata().map_or(0, |status| status.blocks() * 512);
    allocated.saturating_sub(data_from(file, 0).map(|data| data.end - data.start).sum())
}

/// Where to cut a file so that it loses `excess` bytes of data, from its end.
pub fn cut_point(file: &File, mut excess: u64) -> u64 {
    for data in data(file).into_iter().rev() {
        if data.end - data.start >= excess {
            return data.end - excess;
        }
        excess -= data.end - data.start;
    }
    0
}
