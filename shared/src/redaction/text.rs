//! The byte ranges of secrets in free text and in command-line arguments.
//!
//! Every delimiter is ASCII, so every offset is a character boundary.

use std::ops::Range;

use super::names::{ends_with_secret_word, has_secret_word, is_field_name, is_literal, is_random_text, is_secret};

/// Prefixes that issuers give their tokens, which are secrets under any name.
const TOKEN_PREFIXES: [&str; 9] = ["hf_", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "sk-", "xoxb-", "wandb_v1_"];
const AUTHORIZATION_SCHEMES: [&str; 3] = ["Bearer ", "Basic ", "Token "];
const QUOTES: [char; 2] = ['"', '\''];
/// Bounds the search for the end of a value, which keeps the time linear in the length of the text.
const MAX_VALUE_BYTES: usize = 16 << 10;

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-' | '.')
}

fn measure_name(text: &str) -> usize {
    text.find(|character| !is_name_character(character)).unwrap_or(text.len())
}

fn measure_word(text: &str) -> usize {
    text.find(|character: char| character.is_whitespace() || matches!(character, '"' | '\'' | '`'))
        .unwrap_or(text.len())
}

/// The first `{name}` in `text`, with its braces.
pub(super) fn find_placeholder(text: &str) -> Option<Range<usize>> {
    text.match_indices('{').find_map(|(start, _)| {
        let name = &text[start + 1..];
        let length = measure_name(name);
        let is_placeholder = name.starts_with(|first: char| first.is_ascii_alphabetic());
        (is_placeholder && name[length..].starts_with('}')).then(|| start..start + length + 2)
    })
}

/// The secrets in `NAME=value`, `name: value`, `"name": "value"`, `--name value` and URLs, sorted and disjoint.
pub fn find_secrets(text: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut offset = 0;
    while let Some(gap) = text[offset..].find(is_name_character) {
        let start = offset + gap;
        offset = start + measure_name(&text[start..]);
        let name = &text[start..offset];
        let rest = &text[offset..text.floor_char_boundary(offset.saturating_add(MAX_VALUE_BYTES))];
        if TOKEN_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) && is_random_text(name) {
            ranges.push(start..offset);
            continue;
        }
        let value = if rest.starts_with("://") {
            find_url_password(name, rest)
        } else if name == "Bearer" && rest.starts_with(' ') {
            Some(1..1 + measure_word(&rest[1..])).filter(|range| !is_field_name(&rest[range.clone()]))
        } else if has_secret_word(name) {
            find_named_value(name, rest)
        } else {
            None
        };
        if let Some(value) = value.filter(|value| is_literal(&rest[value.clone()])) {
            ranges.push(offset + value.start..offset + value.end);
            offset += value.end;
        }
    }
    ranges
}

/// As [`find_secrets`], for one element of an argument list. There a value may contain spaces and quotes.
pub fn find_secrets_in_argument(previous: &str, argument: &str) -> Vec<Range<usize>> {
    let is_option_value = previous.starts_with('-') && measure_name(previous) == previous.len();
    let value_start = if is_option_value && is_secret_option_value(previous, argument) {
        Some(0)
    } else {
        let (name, rest) = argument.split_at(measure_name(argument));
        // One element may also be a whole shell command, whose other options must stay visible.
        let is_single_value = |value: &&str| !value.contains(" -") && (name.starts_with('-') || !value.contains(' '));
        let value = rest.strip_prefix('=').filter(is_single_value);
        value.filter(|value| is_secret(name, value)).map(|_| name.len() + 1)
    };
    match value_start {
        Some(start) => std::iter::once(start..argument.len()).collect(),
        None => find_secrets(argument),
    }
}

/// Whether `value`, which follows `option` as a separate argument, is that option's secret value.
fn is_secret_option_value(option: &str, value: &str) -> bool {
    let is_option = value.starts_with("--") || (value.starts_with('-') && value.len() == 2);
    let is_switch = ["--no-", "--no_", "--use-", "--use_"].iter().any(|prefix| option.starts_with(prefix));
    !is_option && is_secret(option, value) && (!is_switch || is_random_text(value))
}

/// The password in `://user:password@host`. Over HTTP, a user without a password is an access token.
fn find_url_password(scheme: &str, rest: &str) -> Option<Range<usize>> {
    let start = "://".len();
    let url = &rest[start..start + measure_word(&rest[start..])];
    let authority = &url[..url.find(['/', '?', '#']).unwrap_or(url.len())];
    let Some(colon) = authority.find(':').filter(|_| !authority.starts_with('[')) else {
        return authority.rfind('@').filter(|_| scheme.contains("http")).map(|end| start..start + end);
    };
    if authority[colon + 1..].bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    // An unescaped `/` in the password ends the authority early.
    let end = authority.rfind('@').or_else(|| url.find('@')).filter(|&end| end > colon)?;
    Some(start + colon + 1..start + end)
}

/// The range in `rest`, the text after `name`, of the secret that is assigned to `name`.
fn find_named_value(name: &str, rest: &str) -> Option<Range<usize>> {
    // The closing quote of `"name"`, `\"name\"` or `['name']`.
    let after_quote = rest.trim_start_matches('\\').strip_prefix(QUOTES).map(|after| after.trim_start_matches(']'));
    let after_name = after_quote.unwrap_or(rest);
    let separator = after_name.trim_start_matches([' ', '\t']);
    let is_option = name.starts_with("--");
    let (value, is_next_argument) = if let Some(value) = separator.strip_prefix('=') {
        // `TOKEN= command` assigns nothing.
        let is_empty = separator.len() == after_name.len() && value.starts_with(' ');
        (Some(value).filter(|value| !is_empty && !value.starts_with('='))?, false)
    } else if let Some(value) = separator.strip_prefix(':') {
        // Prose and `file:line` also contain colons.
        let is_mapping = after_quote.is_some() || (value.starts_with(' ') && ends_with_secret_word(name));
        (is_mapping.then_some(value)?, false)
    } else if is_option && after_quote.is_some() {
        (separator.strip_prefix(',')?, true)
    } else {
        ((is_option && separator.len() < after_name.len()).then_some(separator)?, true)
    };
    let value = value.trim_start_matches([' ', '\t']);
    let offset = rest.len() - value.len();
    let range = find_value(value);
    let text = &value[range.clone()];
    let is_match = if is_next_argument { is_secret_option_value(name, text) } else { is_secret(name, text) };
    is_match.then(|| offset + range.start..offset + range.end)
}

/// The range of the value at the start of `text`, without its quotes or its authorization scheme.
fn find_value(text: &str) -> Range<usize> {
    let escape_length = text.len() - text.trim_start_matches('\\').len();
    let is_quoted = text[escape_length..].starts_with(QUOTES);
    let quote = if is_quoted { &text[..=escape_length] } else { "" };
    let scheme = AUTHORIZATION_SCHEMES.iter().find(|&scheme| text[quote.len()..].starts_with(scheme));
    let start = quote.len() + scheme.map_or(0, |scheme| scheme.len());
    let value = &text[start..];
    if !is_quoted {
        return start..start + measure_unquoted_value(value);
    }
    let line = value.lines().next().unwrap_or_default();
    let closing = line.match_indices(quote).find(|&(index, _)| !line[..index].ends_with('\\'));
    start..start + closing.map_or(line.len(), |(index, _)| index)
}

fn measure_unquoted_value(text: &str) -> usize {
    let word = &text[..measure_word(text)];
    // A nested table or list is scanned for names of its own.
    if word.starts_with(['[', '(', '{']) && find_placeholder(word).is_none_or(|range| range.start > 0) {
        return 0;
    }
    // In `?token=a&page=2` and `token=a,rate=2` the next assignment ends the value.
    let starts_assignment = |rest: &str| measure_name(rest) > 0 && rest[measure_name(rest)..].starts_with('=');
    let delimiter = word.match_indices(['&', ',', ';']).find(|&(index, _)| starts_assignment(&word[index + 1..]));
    let value = &word[..delimiter.map_or(word.len(), |(index, _)| index)];
    let value = value.trim_end_matches([',', ';', ':', ')', ']', '\\']);
    if value.contains('{') { value.len() } else { value.trim_end_matches('}').len() }
}
