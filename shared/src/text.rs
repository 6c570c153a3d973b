//! Numbers and names as people read them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Display;

/// How many items [`list`] spells out.
const LISTED: usize = 5;

/// Spells out whatever could move a terminal's cursor, break a line or reorder the text around it.
pub fn printable(text: &str) -> Cow<'_, str> {
    let unsafe_to_print = |c: char| {
        let reorders =
            matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        c.is_control() || reorders || matches!(c, '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(unsafe_to_print) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if unsafe_to_print(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe.into()
}

/// `1 run`, `2,000 runs`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{} {noun}{}", steps(n as i64), if n == 1 { "" } else { "s" })
}

/// A whole number with its thousands set apart.
pub fn steps(n: i64) -> String {
    let digits = n.unsigned_abs().to_string();
    let mut text = String::from(if n < 0 { "-" } else { "" });
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// About four significant digits, with no trailing zeros.
pub fn number(value: f64) -> String {
    let size = value.abs();
    if size == 0.0 {
        "0".to_owned()
    } else if !value.is_finite() {
        value.to_string()
    } else if !(1e-4..1e9).contains(&size) {
        let rounded: f64 = format!("{value:.3e}").parse().unwrap_or(value);
        format!("{rounded:e}")
    } else if size >= 1e3 {
        steps(libm::round(value) as i64)
    } else {
        let decimals = (3.0 - libm::floor(libm::log10(size))) as usize;
        format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
    }
}

/// A [`number`] that shows its sign.
pub fn signed(value: f64) -> String {
    format!("{}{}", if value > 0.0 { "+" } else { "" }, number(value))
}

/// A setting's value in full, with no quotes around text.
pub fn setting(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// A share as a percentage.
pub fn percent(share: f64) -> String {
    format!("{}%", number(100.0 * share))
}

/// `a`, `a and b`, or the first few of many and how many more there are.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    list_up_to(LISTED, items)
}

/// A [`list`] that spells out `most` items, or one more where that is the last.
pub fn list_up_to(most: usize, items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let mut shown = Vec::new();
    for item in items.by_ref().take(most + 1) {
        shown.push(item.to_string());
    }
    join(shown, items.count())
}

/// Apart from its caller, so that it is compiled once and not for each kind of list.
fn join(mut shown: Vec<String>, more: usize) -> String {
    if let Some(last) = shown.last_mut().filter(|_| more > 0) {
        *last = format!("{} more", steps(more as i64 + 1));
    }
    match shown.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => shown.concat(),
    }
}

/// Such as `0 to 9 and 20`.
pub fn ranges(seeds: &BTreeSet<u64>) -> String {
    let seeds: Vec<u64> = seeds.iter().copied().collect();
    list(seeds.chunk_by(|a, b| b - a == 1).flat_map(|run| match run {
        [first, _, .., last] => vec![format!("{first} to {last}")],
        few => few.iter().map(u64::to_string).collect(),
    }))
}

/// The words of an identifier in lower case, split at punctuation and at changes of case: `valMSELoss` has three.
pub fn split_words(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    for part in name.split(|c: char| !c.is_alphanumeric()).filter(|part| !part.is_empty()) {
        let mut word = String::new();
        let mut previous = None;
        let mut characters = part.chars().peekable();
        while let Some(character) = characters.next() {
            let ends_acronym = characters.peek().is_some_and(|next| next.is_lowercase());
            if character.is_uppercase()
                && previous.is_some_and(|previous: char| !previous.is_uppercase() || ends_acronym)
            {
                words.push(std::mem::take(&mut word));
            }
            word.extend(character.to_lowercase());
            previous = Some(character);
        }
        words.push(word);
    }
    words
}

/// At most `most` characters, and an ellipsis if there were more.
pub fn shorten(text: &str, most: usize) -> Cow<'_, str> {
    text.char_indices().nth(most).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_four_digits() {
        let cases = [
            (-0.0, "0"),
            (500.0, "500"),
            (999.96, "1000"),
            (12.3456, "12.35"),
            (-11920.4, "-11,920"),
            (0.00025, "0.00025"),
            (1.23456e-7, "1.235e-7"),
            (2e12, "2e12"),
            (f64::NAN, "NaN"),
        ];
        for (value, want) in cases {
            assert_eq!(number(value), want);
        }
        assert_eq!(steps(i64::MIN), "-9,223,372,036,854,775,808");
    }

    #[test]
    fn long_lists_are_cut() {
        assert_eq!([list(0..0), list(0..1), list(0..3)], ["", "0", "0, 1 and 2"]);
        assert_eq!(list(0..6), "0, 1, 2, 3, 4 and 5");
        assert_eq!(list(0..7), "0, 1, 2, 3, 4 and 2 more");
    }

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("é\x1b[2J\r\n\u{202e}\u{9b}"), r"é\u{1b}[2J\r\n\u{202e}\u{9b}");
        // Unicode's Bidi_Control property.
        let controls = [0x61c, 0x200e, 0x200f].into_iter().chain(0x202a..=0x202e).chain(0x2066..=0x2069);
        assert!(printable(&controls.filter_map(char::from_u32).collect::<String>()).is_ascii());
    }
}
