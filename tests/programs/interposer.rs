//! A user's own preload, which knows nothing of shmfault. It prints a word for each `shmget`.

redhook::hook! {
    unsafe fn shmget(key: i32, size: usize, flags: i32) -> i32 => announce {
        println!("interposed");
        redhook::real!(shmget)(key, size, flags)
    }
}
