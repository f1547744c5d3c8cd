//! Where symbolic links lead a path.

use libc::{AT_SYMLINK_NOFOLLOW, S_IFLNK, S_IFMT};

use crate::sys;
use crate::text::{Text, parent_len};

/// The kernel gives up after this many.
const MAX_LINKS: usize = 40;

/// `path` and then each folder above it, as far as it spells them, and whether a link in its last
/// part is followed.
pub fn upwards(path: &[u8], follows_last: bool) -> impl Iterator<Item = (&[u8], bool)> {
    core::iter::successors(Some((path, follows_last)), |(path, _)| {
        let parent: &[u8] = match (path, parent_len(path)) {
            ([] | [b'/' | b'.'], _) => return None,
            ([b'/', ..], 0) => b"/",
            (_, 0) => b".",
            (_, len) => path.get(..len)?,
        };
        Some((parent, true))
    })
}

/// Whether `path` may lead to a file on `device`, or `None` if nothing is there to tell. It takes one
/// system call, or two for a link.
#[inline(never)]
pub fn may_lead_to(device: u64, folder: i32, path: &[u8], follows_last: bool) -> Option<bool> {
    let mut text: Text = Text::new();
    let path = text.push(path)?.c_str().as_ptr() as usize;
    let status = sys::status_at(folder, path, AT_SYMLINK_NOFOLLOW).ok()?;
    if status.st_dev == device {
        return Some(true);
    }
    if !follows_last || status.st_mode & S_IFMT != S_IFLNK {
        return Some(false);
    }
    // A dangling link may lead anywhere.
    Some(sys::status_at(folder, path, 0).map_or(true, |status| status.st_dev == device))
}

/// Follows `path` from the absolute path `real`, as the kernel would for `thread`. Parts that do not
/// exist are taken by their letters.
#[inline(never)]
pub fn walk(real: &mut Text, path: &[u8], follows_last: bool, thread: Option<i32>) -> Option<()> {
    let mut rest: Text = Text::new();
    let mut target: Text = Text::new();
    rest.push(path)?;
    let mut walked = 0;
    let mut links = 0;
    while let Some(ahead) = rest.bytes().get(walked..) {
        let part = ahead.split(|byte| *byte == b'/').next()?;
        let after = ahead.get(part.len()..)?;
        walked += part.len() + 1;
        real.walk(part)?;
        if matches!(part, b"" | b"." | b"..") || after.is_empty() && !follows_last {
            continue;
        }
        if read_link(real, thread, &mut target).is_none() {
            continue;
        }
        links += 1;
        // A descriptor's link in /proc may show a name that its file no longer has.
        if links > MAX_LINKS || target.bytes().ends_with(b" (deleted)") {
            return None;
        }
        let is_absolute = target.bytes().starts_with(b"/");
        real.truncate(if is_absolute { 0 } else { parent_len(real.bytes()) });
        target.push(after)?;
        rest.truncate(0).push(target.bytes())?;
        walked = 0;
    }
    Some(())
}

fn read_link(link: &mut Text, thread: Option<i32>, target: &mut Text) -> Option<()> {
    match (link.bytes(), thread) {
        (b"/proc/self" | b"/proc/thread-self", Some(tid)) => {
            target.truncate(0).push_number(tid as u32).map(drop)
        }
        _ => target.read_link(link.c_str()).map(drop),
    }
}
