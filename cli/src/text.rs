//! Bytes and durations from users and servers, as text that cannot control a terminal.

/// Rounds up to whole seconds, and gives a text such as `2d 3h 5s`.
pub fn span(ms: u64) -> String {
    let seconds = jiff::Span::new().try_seconds(ms.div_ceil(1_000).cast_signed()).unwrap_or_default();
    let in_days = jiff::SpanRound::new().largest(jiff::Unit::Day).days_are_24_hours();
    format!("{:#}", seconds.round(in_days).unwrap_or(seconds))
}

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
