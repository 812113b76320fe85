//! Words, times and commands, made safe to show.

use jiff::Timestamp;
use mcm_core::{text::rfc3339, time::between};

/// Whether a terminal might obey the character, or reorder the text around it.
fn is_dangerous(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with what a terminal might obey spelt out as in JSON.
pub fn harmless(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' => safe.push(' '),
            c if is_dangerous(c) => safe.push_str(&format!("\\u{:04x}", u32::from(c))),
            c => safe.push(c),
        }
    }
    safe
}

/// As [`harmless`], for a document of several lines. JSON keeps its meaning.
pub fn harmless_lines(text: &str) -> String {
    text.split('\n').map(harmless).collect::<Vec<_>>().join("\n")
}

/// A command that a shell splits into exactly these words.
pub fn command(words: impl IntoIterator<Item: AsRef<str>>) -> String {
    let quote = |word: String| shlex::try_quote(&word).map(String::from).unwrap_or_default();
    // Only a NUL cannot be quoted, and none is left.
    words.into_iter().map(|word| quote(harmless(word.as_ref()))).collect::<Vec<_>>().join(" ")
}

/// "1 pod", "2 pods".
pub fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A clause as a sentence.
pub fn sentence(clause: &str) -> String {
    let mut letters = clause.trim_end_matches('.').chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// How long it is from `start` to `end`, about as briefly as in kubectl.
pub fn age(start: Timestamp, end: Timestamp) -> String {
    let seconds = between(start, end).as_secs();
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match seconds {
        ..120 => format!("{seconds}s"),
        _ if minutes < 180 => format!("{minutes}m"),
        _ if hours < 48 => format!("{hours}h"),
        _ => format!("{}d", hours / 24),
    }
}

/// A time, and how far it is from now.
pub fn moment(time: Timestamp, now: Timestamp) -> String {
    match time <= now {
        true => format!("{} ({} ago)", rfc3339(time), age(time, now)),
        false => format!("{} (in {})", rfc3339(time), age(now, time)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HOSTILE: &str = "(\\PC|[\\x00-\\x1f\\x7f-\\x9f\u{202e}'\"$`;!\\\\ ]){0,20}";

    proptest! {
        #[test]
        fn no_control_character_survives(text in HOSTILE) {
            prop_assert!(!harmless(&text).contains(is_dangerous));
        }

        #[test]
        fn harmless_json_says_the_same(text in HOSTILE) {
            let json = harmless_lines(&serde_json::to_string(&text).unwrap());
            prop_assert!(!json.contains(is_dangerous));
            prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }

        #[test]
        fn a_word_stays_one_word(word in HOSTILE) {
            prop_assert_eq!(shlex::split(&command(["echo", &word])), Some(vec!["echo".into(), harmless(&word)]));
        }
    }
}
