//! Telling people and programs how a run or a suite went.

mod explain;
pub mod github;
pub mod words;

pub use explain::describe;

// The rest serves only the command.
#[cfg(feature = "cli")]
mod annotations;
#[cfg(feature = "cli")]
mod events;
#[cfg(feature = "cli")]
mod html;
#[cfg(feature = "cli")]
mod human;
#[cfg(feature = "cli")]
mod json;
#[cfg(feature = "cli")]
mod junit;
#[cfg(feature = "cli")]
mod progress;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod style;
#[cfg(feature = "cli")]
mod tap;
#[cfg(feature = "cli")]
mod timeline;

#[cfg(feature = "cli")]
pub(crate) use json::encode as encode_json;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use {
    annotations::Annotations,
    events::{Case, Event, Record, Reporter, Status, Summary},
    html::Html,
    human::Human,
    json::Json,
    junit::Junit,
    progress::{Progress, progress_bar},
    tap::Tap,
};
