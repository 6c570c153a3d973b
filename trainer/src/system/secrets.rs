//! Redaction of secrets in specs, in captured output and in text files.
//!
//! `shared::redaction` recognises a secret by its name. A program may also print the bare value, so the values of the
//! secrets in every parsed spec and in this process's environment are recorded here, and replaced wherever they occur.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{LazyLock, RwLock};

use anyhow::{Context, Result};
use shared::redaction::{self, MARKER};
use toml::Value;

use super::output::PendingFile;

/// A longer line is redacted in pieces of this size.
const MAX_LINE_BYTES: u64 = 16 << 20;
/// The configs and console logs that a command may write. Tables of metrics and binary files are never rewritten.
const TEXT_EXTENSIONS: [&str; 13] =
    ["cfg", "conf", "env", "err", "gin", "ini", "json", "log", "out", "toml", "txt", "yaml", "yml"];

/// Longest first, so that a secret that contains another is replaced whole.
static KNOWN_VALUES: LazyLock<RwLock<Vec<String>>> = LazyLock::new(|| {
    let mut values = Vec::new();
    for (name, value) in std::env::vars_os() {
        let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else { continue };
        // A variable such as `SSH_AUTH_SOCK` contains a path, not a credential.
        if redaction::is_secret(name, value) && !(value.starts_with('/') && Path::new(value).exists()) {
            insert_value(&mut values, value);
        }
        redaction::find_secrets(value).into_iter().for_each(|range| insert_value(&mut values, &value[range]));
    }
    RwLock::new(values)
});

/// Skips a value that is short enough to occur by chance, as an ordinary word or a step count.
fn insert_value(values: &mut Vec<String>, value: &str) {
    let is_word_or_number = value.bytes().all(|byte| byte.is_ascii_lowercase()) || value.parse::<f64>().is_ok();
    let min_length = if is_word_or_number { 10 } else { 6 };
    if value.len() >= min_length && !value.contains(MARKER) && !values.iter().any(|known| known == value) {
        values.insert(values.partition_point(|known| known.len() >= value.len()), value.into());
    }
}

/// Makes [`redact_text`] replace `values` from now on.
pub fn register_values(values: &[String]) {
    let mut known_values = KNOWN_VALUES.write().expect("inserting does not panic");
    values.iter().for_each(|value| insert_value(&mut known_values, value));
}

pub fn redact_text(text: &str) -> String {
    let mut text = Cow::Borrowed(text);
    for value in KNOWN_VALUES.read().expect("inserting does not panic").iter() {
        if text.contains(value) {
            text = text.replace(value, MARKER).into();
        }
    }
    redaction::redact_text(&text).into_owned()
}

/// Replaces the secrets in `value`, whose dotted key is `name`, and appends their original text to `found`.
pub fn redact_toml(name: &str, value: &mut Value, found: &mut Vec<String>) {
    match value {
        Value::String(_) | Value::Integer(_) => {
            let text = format_scalar(value);
            if redaction::is_secret(name, &text) {
                *value = MARKER.into();
                found.push(text);
            } else {
                replace_ranges(value, &text, &redaction::find_secrets(&text), found);
            }
        }
        Value::Array(items) => {
            let mut previous = String::new();
            for item in items {
                let text = format_scalar(item);
                let ranges = redaction::find_secrets_in_argument(&previous, &text);
                if ranges.is_empty() || redaction::is_secret(name, &text) {
                    redact_toml(name, item, found);
                } else {
                    replace_ranges(item, &text, &ranges, found);
                }
                previous = text;
            }
        }
        Value::Table(table) => {
            table.iter_mut().for_each(|(key, item)| redact_toml(&format!("{name}.{key}"), item, found));
        }
        _ => {}
    }
}

/// The text of a string or an integer. It is empty for the other types, which cannot be secrets.
pub fn format_scalar(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Integer(number) => number.to_string(),
        _ => String::new(),
    }
}

fn replace_ranges(value: &mut Value, text: &str, ranges: &[Range<usize>], found: &mut Vec<String>) {
    if !ranges.is_empty() {
        found.extend(ranges.iter().map(|range| text[range.clone()].to_owned()));
        *value = redaction::replace_secrets(text, ranges).as_ref().into();
    }
}

/// Copies the file at `path` to `output` without its secrets. Returns whether it contained any.
fn copy_redacted(path: &Path, output: &mut dyn Write) -> Result<bool> {
    let mut input = BufReader::new(File::open(path)?);
    let mut line = Vec::new();
    let mut has_secrets = false;
    while (&mut input).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        for chunk in line.utf8_chunks() {
            let redacted = redact_text(chunk.valid());
            has_secrets |= redacted != chunk.valid();
            output.write_all(redacted.as_bytes())?;
            output.write_all(chunk.invalid())?;
        }
        line.clear();
    }
    Ok(has_secrets)
}

/// Rewrites the text file at `path` only if it contains a secret.
pub fn redact_file(path: &Path) -> Result<()> {
    let rewrite = || {
        if copy_redacted(path, &mut io::sink())? {
            PendingFile::filled(path, |output| copy_redacted(path, output).map(drop))?.replace()?;
        }
        anyhow::Ok(())
    };
    rewrite().with_context(|| format!("cannot redact the secrets in {}", path.display()))
}

/// Redacts the configs and console logs under `directory`. Symbolic links are not followed.
pub fn redact_directory(directory: &Path) -> Result<()> {
    for entry in walkdir::WalkDir::new(directory) {
        let entry = entry?;
        let extension = entry.file_name().to_str().and_then(|name| name.rsplit('.').next()).unwrap_or_default();
        if entry.file_type().is_file() && TEXT_EXTENSIONS.contains(&extension) {
            redact_file(entry.path())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redact_file_replaces_named_and_registered_secrets_and_keeps_other_bytes() {
        register_values(&["Registered-1".into(), "test".into()]);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"test login Registered-1\r\n\xff token=abc").unwrap();
        redact_file(file.path()).unwrap();
        let expected = ["test login …\r\n".as_bytes(), b"\xff", " token=…".as_bytes()].concat();
        assert_eq!(std::fs::read(&file).unwrap(), expected);
    }
}
