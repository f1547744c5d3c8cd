//! The shim's own `memcpy` and kin; see `arch`. Volatile accesses keep the compiler from turning
//! these loops back into calls to themselves.
#![allow(clippy::missing_safety_doc, reason = "each has the contract of its C namesake")]

pub unsafe extern "C" fn copy(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    for index in 0..len {
        // SAFETY: both have `len` bytes.
        unsafe { to.add(index).write_volatile(from.add(index).read()) };
    }
    to
}

pub unsafe extern "C" fn fill(to: *mut u8, byte: i32, len: usize) -> *mut u8 {
    for index in 0..len {
        // SAFETY: `to` has `len` bytes.
        unsafe { to.add(index).write_volatile(byte as u8) };
    }
    to
}

pub unsafe extern "C" fn compare(left: *const u8, right: *const u8, len: usize) -> i32 {
    // SAFETY: both have `len` bytes.
    let difference = |index| unsafe {
        i32::from(left.add(index).read_volatile()) - i32::from(right.add(index).read())
    };
    (0..len).map(difference).find(|difference| *difference != 0).unwrap_or(0)
}

pub unsafe extern "C" fn length(text: *const u8) -> usize {
    let mut len = 0;
    // SAFETY: `text` ends in a NUL.
    while unsafe { text.add(len).read_volatile() } != 0 {
        len += 1;
    }
    len
}
