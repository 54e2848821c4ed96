//! Bytes from users and servers, as text that cannot control a terminal.

/// Escapes what is not printable, and bytes that are not UTF-8. Its own output passes through unchanged.
pub fn printable(bytes: &[u8]) -> String {
    escape(bytes, "\\'\"")
}

/// Also escapes backslashes, so that two different keys never look the same.
pub fn key_name(bytes: &[u8]) -> String {
    escape(bytes, "'\"")
}

fn escape(bytes: &[u8], kept: &str) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            match u8::try_from(letter) {
                _ if kept.contains(letter) => text.push(letter),
                Ok(byte) if byte.is_ascii() => text.extend(byte.escape_ascii().map(char::from)),
                _ => text.extend(letter.escape_debug()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}
