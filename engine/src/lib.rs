//! The part of shmfault that decides. It runs inside targets, so it never allocates, locks or
//! makes a system call.
//!
//! A back end turns what it caught into a [`call::Call`] and hands it to [`intercept::intercept`],
//! which applies the [`plan::Plan`] and counts in the [`region::Live`] part of the shared region.
#![no_std]

/// Defines an enum whose values travel through the region as numbers.
macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident; $($(#[$value_doc:meta])* $value:ident,)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(u8)]
        pub enum $name { $($(#[$value_doc])* $value),* }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$value),*];

            /// The value with this number, which may come from untrusted memory.
            pub fn from_index(index: u8) -> Option<$name> {
                Self::ALL.get(usize::from(index)).copied()
            }
        }
    };
}

pub mod bytes;
pub mod call;
pub mod glob;
pub mod intercept;
pub mod mail;
pub mod message;
pub mod op;
pub mod plan;
pub mod region;
pub mod trigger;

/// Where this crate's source lies, for the build script that compiles it into the shim.
pub const SOURCE_FOLDER: &str = env!("CARGO_MANIFEST_DIR");
