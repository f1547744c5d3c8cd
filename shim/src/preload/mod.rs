//! The LD_PRELOAD back end. [`hooks`] lists every symbol and names its handler.

pub mod builtins;
mod children;
mod detour;
mod elsewhere;
mod environment;
mod follow;
mod fresh;
mod handle;
mod hooked;
pub mod hooks;
mod indirect;
mod loaded;
mod locks;
mod mail;
mod mapping;
mod mappings;
mod paths;
mod pointers;
mod quick;
mod run;
mod small_shm;
mod stack;
mod symbol;

pub use run::start;

#[cfg(feature = "export")]
ctor::declarative::ctor! {
    #[ctor(unsafe)]
    fn on_load() {
        start();
    }
}

/// The loader calls it when the process exits.
#[cfg(feature = "export-frequent")]
#[unsafe(link_section = ".fini_array")]
#[used]
static ON_EXIT: extern "C" fn() = small_shm::check_room;

/// What a panic would come to. No input is known to cause one.
pub fn abort() -> ! {
    loop {
        let _ = crate::sys::kill(crate::sys::pid(), libc::SIGABRT);
        let _ = crate::sys::kill(crate::sys::pid(), libc::SIGKILL);
    }
}
