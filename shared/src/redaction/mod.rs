//! Removal of credentials from configs, argument lists and text, at the point where they enter a run.
//!
//! `names` decides whether a named value is a secret, and `text` finds named values in free text. Every function is
//! idempotent, so data that was redacted when it was written can be redacted again when it is read.

mod names;
#[cfg(test)]
mod tests;
mod text;

use std::borrow::Cow;
use std::ops::Range;

pub use names::is_secret;
use serde_json::Value;
pub use text::{find_secrets, find_secrets_in_argument};

use crate::run::{Config, Run, Status};

/// The text that replaces a secret.
pub const MARKER: &str = "…";

/// Replaces each of `ranges`, which are sorted and disjoint, with [`MARKER`]. A `{name}` placeholder inside a range
/// stays, because a spec is invalid without it.
pub fn replace_secrets<'a>(text: &'a str, ranges: &[Range<usize>]) -> Cow<'a, str> {
    if ranges.is_empty() {
        return text.into();
    }
    let mut redacted = String::new();
    let mut offset = 0;
    for range in ranges {
        redacted += &text[offset..range.start];
        let mut secret = &text[range.clone()];
        while let Some(placeholder) = text::find_placeholder(secret) {
            if placeholder.start > 0 {
                redacted += MARKER;
            }
            redacted += &secret[placeholder.clone()];
            secret = &secret[placeholder.end..];
        }
        if !secret.is_empty() {
            redacted += MARKER;
        }
        offset = range.end;
    }
    (redacted + &text[offset..]).into()
}

pub fn redact_text(text: &str) -> Cow<'_, str> {
    replace_secrets(text, &find_secrets(text))
}

fn redact_in_place(text: &mut String) {
    if let Cow::Owned(redacted) = redact_text(text) {
        *text = redacted;
    }
}

/// Removes the settings that are secrets, and redacts the secrets inside the others.
///
/// A secret setting is removed and not masked, so that neither changing nor setting one is a config difference.
pub fn redact_config(config: &mut Config) {
    config.retain(|key, value| !redact_value(key, value));
}

/// Redacts the secrets inside `value`. Returns whether `value`, under the dotted `name`, is itself a secret.
fn redact_value(name: &str, value: &mut Value) -> bool {
    match value {
        Value::Null | Value::Bool(_) => false,
        Value::Number(number) => names::has_secret_word(name) && is_secret(name, &number.to_string()),
        Value::String(text) if is_secret(name, text) => true,
        Value::String(text) => {
            redact_in_place(text);
            false
        }
        Value::Array(items) => {
            let mut has_secret_item = false;
            let mut previous = String::new();
            for item in items {
                if let Value::String(argument) = item {
                    has_secret_item |= is_secret(name, argument);
                    let redacted = replace_secrets(argument, &find_secrets_in_argument(&previous, argument)).into();
                    previous = std::mem::replace(argument, redacted);
                } else if item.is_number() && !find_secrets_in_argument(&previous, &item.to_string()).is_empty() {
                    *item = MARKER.into();
                    previous.clear();
                } else {
                    has_secret_item |= redact_value(name, item);
                    previous.clear();
                }
            }
            has_secret_item
        }
        Value::Object(table) => {
            // Lists of environment variables are often written as `{name: ..., value: ...}`.
            let label = table.get("name").or(table.get("key")).and_then(Value::as_str).map(String::from);
            table.retain(|key, item| {
                let key = label.as_ref().filter(|_| key == "value").unwrap_or(key);
                !redact_value(&format!("{name}.{key}"), item)
            });
            false
        }
    }
}

/// Redacts everything that `run` records as text, except the names by which runs, tasks and series are matched.
pub fn redact_run(run: &mut Run) {
    redact_config(&mut run.config);
    run.code.values_mut().chain(run.platform.values_mut()).for_each(redact_in_place);
    run.findings.iter_mut().for_each(|finding| redact_in_place(&mut finding.message));
    if let Status::Failed { reason } = &mut run.status {
        redact_in_place(reason);
    }
    if let Some(membership) = &mut run.experiment {
        redact_config(&mut membership.trial.settings);
    }
}
