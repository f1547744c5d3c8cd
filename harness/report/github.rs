//! GitHub Actions: annotations.

use std::path::Path;

use crate::text;

/// The workflow command that marks a line of a file, or the whole file, as wrong.
pub fn annotation(file: &str, line: Option<u32>, title: &str, message: &str) -> String {
    let data = |value: &str| text::block(value).replace('%', "%25").replace('\n', "%0A");
    let property = |value: &str| data(value).replace(':', "%3A").replace(',', "%2C");
    let line = line.map(|line| format!(",line={line}")).unwrap_or_default();
    let (file, title) = (property(&in_workspace(file)), property(title));
    format!("::error file={file}{line},title={title}::{}\n", data(message.trim_end()))
}

/// GitHub finds a file by its path from the top of the checkout, wherever the step runs.
fn in_workspace(file: &str) -> String {
    let relative = || {
        let workspace = Path::new(&std::env::var_os("GITHUB_WORKSPACE")?).canonicalize().ok()?;
        let file = Path::new(file).canonicalize().ok()?;
        Some(file.strip_prefix(workspace).ok()?.to_str()?.to_owned())
    };
    relative().unwrap_or_else(|| file.trim_start_matches("./").to_owned())
}
