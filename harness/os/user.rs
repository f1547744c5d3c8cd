//! Users, as the machine's database has them.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// HOME and its kin.
    pub environment: Vec<(OsString, OsString)>,
}

impl User {
    /// A user by name, or by a number, which need not be in the user database.
    pub fn find(name: &str) -> Option<User> {
        let (number, name) = (name.parse::<u32>().ok(), CString::new(name).ok()?);
        let (mut strings, mut groups, mut group_count) = (vec![0; 16 << 10], vec![0; 1024], 1024);
        // SAFETY: the buffers are as long as they are said to be, and outlive the entry that points into them.
        unsafe {
            let (mut entry, mut found): (libc::passwd, _) =
                (std::mem::zeroed(), std::ptr::null_mut());
            match number {
                Some(uid) => libc::getpwuid_r(
                    uid,
                    &mut entry,
                    strings.as_mut_ptr(),
                    strings.len(),
                    &mut found,
                ),
                None => libc::getpwnam_r(
                    name.as_ptr(),
                    &mut entry,
                    strings.as_mut_ptr(),
                    strings.len(),
                    &mut found,
                ),
            };
            if found.is_null() {
                return number.map(|uid| User {
                    uid,
                    gid: uid,
                    groups: Vec::new(),
                    environment: Vec::new(),
                });
            }
            libc::getgrouplist(entry.pw_name, entry.pw_gid, groups.as_mut_ptr(), &mut group_count);
            groups.truncate(group_count as usize);
            let value =
                |text| OsStr::from_bytes(std::ffi::CStr::from_ptr(text).to_bytes()).to_owned();
            let environment =
                [("HOME", entry.pw_dir), ("USER", entry.pw_name), ("LOGNAME", entry.pw_name)];
            let environment = environment.map(|(name, text)| (name.into(), value(text))).into();
            Some(User { uid: entry.pw_uid, gid: entry.pw_gid, groups, environment })
        }
    }
}
