//! The LD_PRELOAD back end. [`hooks`] lists every symbol and names its handler.

pub mod builtins;
mod detour;
mod elsewhere;
mod environment;
mod follow;
mod fresh;
mod handle;
pub mod hooks;
mod indirect;
mod loaded;
mod mail;
mod mapping;
mod mappings;
mod paging;
mod paths;
mod pointers;
mod quick;
mod run;
mod stack;
mod symbol;
mod trap;

pub use run::start;

#[cfg(feature = "export")]
ctor::declarative::ctor! {
    #[ctor(unsafe)]
    fn on_load() {
        start();
    }
}

/// What a panic would come to. No input is known to cause one.
pub fn abort() -> ! {
    loop {
        let _ = crate::sys::kill(crate::sys::ask(libc::SYS_getpid), libc::SIGABRT);
        let _ = crate::sys::kill(crate::sys::ask(libc::SYS_getpid), libc::SIGKILL);
    }
}
