//! `shmfault stand-in NAME`: the small programs that `demo` and `doctor` run as targets. They make
//! ordinary calls and know nothing of the faults.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use crate::exit::{self, Stop};

/// It is no command of the parser's, so that help and completions do not offer it.
pub const COMMAND: &str = "stand-in";

const CACHE_KEY: libc::key_t = 0x7368_6d66;
const CACHE_UPDATES: u32 = 500;
const SAMPLE_TIME: Duration = Duration::from_millis(100);

/// This program, under whatever name and wherever it is installed.
pub fn program() -> Result<OsString, Stop> {
    let cannot = |error| Stop::tool(format!("cannot find shmfault's own executable: {error}"));
    Ok(std::env::current_exe().map_err(cannot)?.into())
}

pub fn execute(words: &[&OsStr]) -> i32 {
    let words: Vec<_> = words.iter().filter_map(|word| word.to_str()).collect();
    let result = match words[..] {
        ["use-cache"] => use_cache(),
        ["destroy-cache"] => destroy_cache(),
        ["job", name] => job(name, false),
        ["hold-job", name] => job(name, true),
        ["jit"] => jit(),
        ["find-cache"] => cache(0, 0).map(drop),
        _ => Err(io::Error::other("there is no such stand-in")),
    };
    result.inspect_err(|error| eprintln!("{error}")).map_or(exit::FAILED, |()| 0)
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn cache(size: usize, flags: i32) -> io::Result<i32> {
    // SAFETY: it takes no pointer.
    checked(unsafe { libc::shmget(CACHE_KEY, size, flags) })
}

/// Like OpenJ9's class cache, this keeps a page read-only between updates.
fn use_cache() -> io::Result<()> {
    let page = rustix::param::page_size();
    let segment = cache(2 * page, libc::IPC_CREAT | libc::IPC_EXCL | 0o600)?;
    // SAFETY: the segment has two pages, and nothing else in this process points into them.
    unsafe {
        let start = libc::shmat(segment, std::ptr::null(), 0);
        checked(if start as isize == -1 { -1 } else { 0 })?;
        let entries = start.byte_add(page);
        for update in 0..CACHE_UPDATES {
            checked(libc::mprotect(entries, page, libc::PROT_READ))?;
            checked(libc::mprotect(entries, page, libc::PROT_READ | libc::PROT_WRITE))?;
            entries.cast::<u32>().write(update);
        }
        checked(libc::shmdt(start))?;
    }
    println!("attached the cache, made {CACHE_UPDATES} updates, detached");
    Ok(())
}

fn destroy_cache() -> io::Result<()> {
    let segment = cache(0, 0)?;
    // SAFETY: zeroes are a valid status, and the pointer is to one.
    let attached = unsafe {
        let mut status: libc::shmid_ds = std::mem::zeroed();
        checked(libc::shmctl(segment, libc::IPC_STAT, &mut status))?;
        status.shm_nattch
    };
    if attached != 0 {
        return Err(io::Error::other(format!("refused: {attached} processes are attached")));
    }
    // SAFETY: this command uses no pointer.
    checked(unsafe { libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut()) })?;
    println!("nobody is attached: cache removed");
    Ok(())
}

/// Like libpsm, this joins a file that is already there, and then needs a free slot in it.
fn job(name: &str, keeps_running: bool) -> io::Result<()> {
    let path = format!("/dev/shm/shmfault-job.{name}");
    let mut options = File::options();
    options.read(true).write(true).mode(0o600);
    let file = match options.clone().create_new(true).open(&path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => options.open(&path)?,
        created => created?,
    };
    let mut slot = [0];
    if file.read_at(&mut slot, 0)? == 1 && slot != [0] {
        return Err(io::Error::other("no free slot: delete stale files in /dev/shm"));
    }
    file.write_all_at(&[1], 0)?;
    println!("running on {path}");
    if keeps_running {
        loop {
            std::thread::park();
        }
    }
    fs::remove_file(path)
}

/// Like OpenJ9's JIT, this gives up on the first failed sample and believes any other.
fn jit() -> io::Result<()> {
    let sample = || {
        let (before, start) = (cpu_ticks()?, Instant::now());
        while start.elapsed() < SAMPLE_TIME {
            std::hint::spin_loop();
        }
        let after = cpu_ticks()?;
        io::Result::Ok([0, 1].map(|column| after[column].saturating_sub(before[column])))
    };
    match sample() {
        Ok([busy, idle]) => {
            let [busy, idle] =
                [busy, idle].map(|part| 100.0 * part as f64 / (busy + idle).max(1) as f64);
            println!("the machine is {busy:.0}% busy and {idle:.0}% idle");
        }
        Err(_) => println!("cannot read /proc/stat: CPU sampling is off"),
    }
    Ok(())
}

/// The whole machine's busy and idle ticks.
fn cpu_ticks() -> io::Result<[u64; 2]> {
    let text = fs::read_to_string("/proc/stat")?;
    let columns = text.split_whitespace().skip(1).take(8).map_while(|word| word.parse().ok());
    match columns.collect::<Vec<u64>>()[..] {
        [user, nice, system, idle, iowait, irq, softirq, steal] => {
            Ok([user + nice + system + irq + softirq + steal, idle + iowait])
        }
        _ => Err(ErrorKind::InvalidData.into()),
    }
}
