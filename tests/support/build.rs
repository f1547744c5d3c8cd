//! Literals of the library's `#[non_exhaustive]` types, which only the library can write as such.
#![allow(unused_macros, reason = "each test uses what it needs")]

/// `build!(Type { field: value, ... })`, with every field that is no `Option`.
macro_rules! build {
    ($type:ty { $($field:ident: $value:expr),* $(,)? }) => {
        serde_json::from_value::<$type>(serde_json::json!({ $(stringify!($field): $value),* })).unwrap()
    };
}

/// `changed!(base, field: value, ...)`.
macro_rules! changed {
    ($base:expr, $($field:ident: $value:expr),* $(,)?) => {{
        let mut changed = $base;
        $(changed.$field = $value;)*
        changed
    }};
}
