//! Users' bytes as text that is safe to show anywhere.

/// `bytes` on one line: control characters and invalid UTF-8 are written as escapes.
pub fn line(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), &[])
}

/// Like [`line()`], but line breaks and tabs stay.
pub fn block(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), &['\n', '\t'])
}

fn escape(bytes: &[u8], keep: &[char]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            // XML forbids the last two.
            if c.is_control() && !keep.contains(&c) || matches!(c, '\u{fffe}' | '\u{ffff}') {
                text.extend(c.escape_debug());
            } else {
                text.push(c);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}
