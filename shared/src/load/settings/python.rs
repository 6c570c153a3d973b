//! Values as Python prints them, and gin files, which are made of those.

use std::borrow::Cow;

use serde_json::Value;

use crate::load::limits;
use crate::run::Config;

/// Puts quotes round the `NaN` and `Infinity` that Python writes into JSON, which no JSON parser takes.
pub fn quote_non_finite(json: &[u8]) -> Cow<'_, [u8]> {
    let mut quoted = Vec::new();
    let (mut copied, mut at, mut in_string) = (0, 0, false);
    while let Some(&byte) = json.get(at) {
        let words: &[&[u8]] = if in_string { &[] } else { &[b"NaN", b"Infinity", b"-Infinity"] };
        if let Some(word) = words.iter().find(|word| byte == word[0] && json[at..].starts_with(word)) {
            quoted.extend([&json[copied..at], b"\"", word, b"\""].concat());
            at += word.len();
            copied = at;
            continue;
        }
        in_string ^= byte == b'"';
        at += if in_string && byte == b'\\' { 2 } else { 1 };
    }
    if copied == 0 {
        return Cow::Borrowed(json);
    }
    quoted.extend(&json[copied..]);
    Cow::Owned(quoted)
}

/// A number, flag, `None` or list of numbers as such, and anything else as text.
pub fn literal(text: &str) -> Value {
    let text = text.trim();
    let unquoted = ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    match text {
        "None" => Value::Null,
        "True" => true.into(),
        "False" => false.into(),
        _ => unquoted
            .map(Value::from)
            .or_else(|| serde_json::from_str(text).ok().filter(|value: &Value| !value.is_object()))
            .unwrap_or_else(|| text.into()),
    }
}

/// The bindings of a gin file. Imports, includes and comments are left out.
pub fn gin(text: &str) -> Config {
    let mut config = Config::new();
    let mut block = None;
    for (indented, statement) in statements(text).into_iter().take(limits::CONFIG_VALUES) {
        block = block.filter(|_| indented);
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_./".contains(c));
        if let Some((name, value)) = statement.split_once('=').filter(|(name, _)| is_name(name.trim())) {
            let scope = block.as_ref().map_or(String::new(), |block| format!("{block}."));
            config.insert(scope + name.trim(), literal(value));
        } else if let Some(name) = statement.strip_suffix(':').filter(|name| is_name(name) && name.len() < 256) {
            block = Some(name.to_owned());
        }
    }
    config
}

/// Each statement on one line, with whether it is indented. One continues after `\` and within brackets.
fn statements(text: &str) -> Vec<(bool, String)> {
    let mut statements: Vec<(bool, String)> = Vec::new();
    let (mut depth, mut continued) = (0_usize, false);
    for line in text.lines() {
        let mut quote = None;
        let comment = line.find(|c| {
            match (quote, c) {
                (None, '\'' | '"') => quote = Some(c),
                (None, '(' | '[' | '{') => depth += 1,
                (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
                (Some(open), _) if open == c => quote = None,
                _ => {}
            }
            quote.is_none() && c == '#'
        });
        let code = line[..comment.unwrap_or(line.len())].trim();
        let words = code.trim_end_matches('\\').trim_end();
        match statements.last_mut().filter(|_| continued) {
            Some((_, statement)) => *statement += &format!(" {words}"),
            None if words.is_empty() => continue,
            None => statements.push((line.starts_with([' ', '\t']), words.into())),
        }
        continued = depth > 0 || code.ends_with('\\');
    }
    statements
}
