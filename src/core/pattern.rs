//! A pattern matches key names as the server's `SCAN` does. The module API does not lend out that matcher, and
//! the usual libraries give braces a meaning, which here are hash tags.

/// `*` is any bytes, `?` is one, `[a-c]` and `[^a]` are sets, and `\` takes the meaning from the next byte.
pub fn matches(mut pattern: &[u8], mut name: &[u8]) -> bool {
    // After a mismatch the last star takes one byte more. An earlier star never needs to.
    let mut last_star = None;
    loop {
        if let [b'*', after_star @ ..] = pattern {
            pattern = after_star;
            last_star = Some((pattern, name));
            continue;
        }
        let [byte, rest_of_name @ ..] = name else { return pattern.is_empty() };
        if let Some(rest_of_pattern) = after_match(pattern, *byte) {
            pattern = rest_of_pattern;
            name = rest_of_name;
        } else if let Some((after_star, [_, later @ ..])) = last_star {
            pattern = after_star;
            name = later;
            last_star = Some((pattern, name));
        } else {
            return false;
        }
    }
}

/// Gives what follows the pattern's first element, if that matches `byte`.
fn after_match(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_match, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', set @ ..] => {
            let (is_member, rest) = search_set(set, byte);
            (!is_member, rest)
        }
        [b'[', set @ ..] => search_set(set, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    is_match.then_some(rest)
}

fn search_set(mut set: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_member = false;
    loop {
        let (from, to);
        (from, to, set) = match set {
            [] => return (is_member, set),
            [b']', rest @ ..] => return (is_member, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        is_member |= (*from.min(to)..=*from.max(to)).contains(&byte);
    }
}
