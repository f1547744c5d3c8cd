//! The status of System V objects, whoever owns them and however old the kernel is.

use core::ffi::CStr;

use libc::*;
use shmfault_engine::call::{SHM_STAT, SHM_STAT_ANY};

use crate::sys;

/// An id is an index plus a multiple of this, on every kernel that lacks `SHM_STAT_ANY`.
const INDEXES: u64 = 1 << 15;
/// The column of the mode, which is in octal.
const MODE: usize = 2;

/// The numbers in a line of a table in /proc/sysvipc. The first are the key, the id and the mode.
type Row = [u64; 16];

/// The id and status of the segment at an index, whoever owns it. An id serves as its own index.
pub fn segment_at(index: i32) -> Option<(i32, shmid_ds)> {
    // SAFETY: each of the commands fills in a `shmid_ds`.
    let ask = |cmd| unsafe { sys::fetch(SYS_shmctl, [index as usize, cmd as usize, 0], 2) };
    match status_at(index, [SHM_STAT_ANY, SHM_STAT], ask) {
        Err(EACCES) => listed_segment(index),
        found => found.ok(),
    }
}

/// Like [`segment_at`], for a semaphore set.
pub fn semaphores_at(index: i32) -> Option<(i32, semid_ds)> {
    // SAFETY: each of the commands fills in a `semid_ds`.
    let ask = |cmd| unsafe { sys::fetch(SYS_semctl, [index as usize, 0, cmd as usize, 0], 3) };
    match status_at(index, [SEM_STAT_ANY, SEM_STAT], ask) {
        Err(EACCES) => listed_semaphores(index),
        found => found.ok(),
    }
}

/// Like [`segment_at`], for a message queue.
pub fn queue_at(index: i32) -> Option<(i32, msqid_ds)> {
    // The libc crate lacks these.
    const MSG_STAT: i32 = 11;
    const MSG_STAT_ANY: i32 = 13;
    // SAFETY: each of the commands fills in a `msqid_ds`.
    let ask = |cmd| unsafe { sys::fetch(SYS_msgctl, [index as usize, cmd as usize, 0], 2) };
    status_at(index, [MSG_STAT_ANY, MSG_STAT], ask).ok()
}

/// A kernel that lacks the first command answers as it does for an unused index, so the others are
/// always tried. They need the right to read the object.
fn status_at<T>(
    index: i32,
    [of_any, of_readable]: [i32; 2],
    ask: impl Fn(i32) -> sys::Result<(usize, T)>,
) -> sys::Result<(i32, T)> {
    if let Ok((id, status)) = ask(of_any) {
        return Ok((id as i32, status));
    }
    // This comes before the command that takes an index, which not every kernel answers with an id.
    if let Ok((_, status)) = ask(IPC_STAT) {
        return Ok((index, status));
    }
    ask(of_readable).map(|(id, status)| (id as i32, status))
}

#[cold]
fn listed_segment(index: i32) -> Option<(i32, shmid_ds)> {
    let row = listed(c"/proc/sysvipc/shm", index)?;
    let [key, id, mode, size, creator, last, attached, uid, gid, cuid, cgid, times @ ..] = row;
    // SAFETY: it is plain numbers.
    let mut status: shmid_ds = unsafe { core::mem::zeroed() };
    set_rights(&mut status.shm_perm, key, mode, [uid, gid, cuid, cgid]);
    status.shm_segsz = size as _;
    status.shm_cpid = creator as _;
    status.shm_lpid = last as _;
    status.shm_nattch = attached as _;
    [status.shm_atime, status.shm_dtime, status.shm_ctime, _, _] = times.map(|time| time as _);
    Some((id as i32, status))
}

#[cold]
fn listed_semaphores(index: i32) -> Option<(i32, semid_ds)> {
    let row = listed(c"/proc/sysvipc/sem", index)?;
    let [key, id, mode, count, uid, gid, cuid, cgid, used, changed, ..] = row;
    // SAFETY: it is plain numbers.
    let mut status: semid_ds = unsafe { core::mem::zeroed() };
    set_rights(&mut status.sem_perm, key, mode, [uid, gid, cuid, cgid]);
    status.sem_nsems = count as _;
    status.sem_otime = used as _;
    status.sem_ctime = changed as _;
    Some((id as i32, status))
}

fn set_rights(rights: &mut ipc_perm, key: u64, mode: u64, owners: [u64; 4]) {
    rights.__key = key as _;
    rights.mode = mode as _;
    [rights.uid, rights.gid, rights.cuid, rights.cgid] = owners.map(|owner| owner as _);
}

fn listed(table: &CStr, index: i32) -> Option<Row> {
    let file = sys::open(table, O_RDONLY).ok()?;
    let row = find_row(file, index as u64 % INDEXES);
    let _ = sys::close(file);
    row
}

fn find_row(file: usize, index: u64) -> Option<Row> {
    let mut buffer = [0; 512];
    let mut offset = 0;
    loop {
        let len = sys::read_at(file, &mut buffer, offset).ok()?;
        let end = buffer.get(..len)?.iter().rposition(|byte| *byte == b'\n')?;
        let mut rows = buffer.get(..end)?.split(|byte| *byte == b'\n').filter_map(parse);
        if let Some(row) = rows.find(|[_, id, ..]| id % INDEXES == index) {
            return Some(row);
        }
        offset += end as u64 + 1;
    }
}

/// `None` for the heading.
fn parse(line: &[u8]) -> Option<Row> {
    let mut row = Row::default();
    let words = line.split(|byte| *byte == b' ').filter(|word| !word.is_empty());
    for (column, (number, word)) in row.iter_mut().zip(words).enumerate() {
        let radix = if column == MODE { 8 } else { 10 };
        let digits = word.strip_prefix(b"-").unwrap_or(word);
        for digit in digits {
            let digit = char::from(*digit).to_digit(10)?;
            *number = number.wrapping_mul(radix).wrapping_add(digit.into());
        }
        if digits.len() < word.len() {
            *number = number.wrapping_neg();
        }
    }
    Some(row)
}
