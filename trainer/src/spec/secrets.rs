//! The secrets of a spec. They reach its command or environment, and no text that is made from the spec.

use std::path::Path;

use anyhow::{Result, bail};
use shared::redaction::MARKER;
use shared::run::Seeds;
use toml::{Table, Value};

use super::document::flatten;
use super::{COMMON_KEYS, Launch, Spec, Work};
use crate::system::secrets::{self, format_scalar, redact_toml};

/// A shorter value is part of a secret argument by chance.
const MIN_FRAGMENT_BYTES: usize = 4;

impl Work {
    /// Whether the values under the top-level `key` are arbitrary text, which may contain paths and secrets.
    pub(super) fn has_free_text(&self, key: &str) -> bool {
        match self {
            Self::Command(_) => !COMMON_KEYS.contains(&key),
            Self::Training(_) => ["gymnasium", "offline"].contains(&key),
        }
    }

    /// Redacts `table`, which contains settings of this work, and returns the text of its secrets.
    pub(super) fn redact_table(&self, table: &mut Table) -> Vec<String> {
        // In `["--password", "{word}"]`, only the expanded command shows that `word` is a secret.
        let mut found = Vec::new();
        if let Self::Command(command) = self {
            let arguments = command.words(&Launch { seeds: Seeds::all(0), out: Path::new("{out}"), turn: 0 });
            redact_toml("", &mut arguments.into(), &mut found);
        }
        let argument_count = found.len();
        for (key, value) in table.iter_mut().filter(|(key, _)| self.has_free_text(key)) {
            redact_toml(key, value, &mut found);
            if let Self::Command(command) = self {
                redact_placeholder_values(key, value, &|name| command.uses(name), &found[..argument_count]);
            }
        }
        found
    }
}

fn redact_placeholder_values(name: &str, value: &mut Value, is_used: &dyn Fn(&str) -> bool, secrets: &[String]) {
    if let Value::Table(table) = value {
        for (key, item) in table.iter_mut() {
            redact_placeholder_values(&format!("{name}.{key}"), item, is_used, secrets);
        }
        return;
    }
    let text = format_scalar(value);
    let is_fragment = |secret: &String| value.is_str() && text.len() >= MIN_FRAGMENT_BYTES && secret.contains(&text);
    if secrets.iter().any(|secret| *secret == text || is_fragment(secret)) && is_used(name) {
        *value = MARKER.into();
    }
}

impl Spec {
    /// Makes captured output and error messages omit this spec's secrets.
    pub(super) fn register_secrets(&self) {
        secrets::register_values(&self.work.redact_table(&mut self.written.clone()));
    }

    /// Every setting, with [`MARKER`] for each secret.
    pub fn to_redacted_table(&self) -> Table {
        let mut table = self.to_table();
        self.work.redact_table(&mut table);
        table
    }

    /// The original values, by dotted key, of the settings that [`Self::to_redacted_table`] changes.
    pub fn get_secret_settings(&self) -> Table {
        let redacted = flatten(&self.to_redacted_table());
        // Values are compared as text because NaN is not equal to itself.
        let is_changed =
            |(key, value): &(String, Value)| redacted.get(key).map(Value::to_string) != Some(value.to_string());
        flatten(&self.to_table()).into_iter().filter(is_changed).collect()
    }

    /// Fails for a spec that was copied from a bundle or a search's result, and so has lost a secret.
    pub(super) fn check_secrets_present(&self, path: &Path) -> Result<()> {
        for (key, mut value) in flatten(&self.written) {
            let mut found = Vec::new();
            redact_toml(&key, &mut value, &mut found);
            if found.iter().any(|secret| secret == MARKER) {
                bail!(
                    "{}: `{key}` contains `{MARKER}` where a secret was redacted; restore the value, or pass \
                     `--set {key}=VALUE`",
                    path.display()
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::Document;
    use super::*;

    fn parse_spec(text: &str) -> Spec {
        Spec::parse("test", &Document::toml("test.toml", text), Path::new(""), &[]).unwrap()
    }

    #[test]
    fn to_toml_omits_secrets_and_remains_a_valid_spec() {
        let text = r#"command = ["t", "{out}", "--api-key={api_key}", "--password", "{word}", "--token", "Fake3",
                "--db=mysql://me:{db.pin}@host", "{obs_key}"]
            api_key = "Fake1"
            word = "Fake2"
            db.pin = "Fake4"
            obs_key = "pixels""#;
        let spec = parse_spec(text);
        for redacted in [spec.to_toml(), spec.to_short_toml(), spec.to_published_toml()] {
            assert!(!redacted.contains("Fake") && redacted.contains("pixels"), "{redacted}");
            let stored = parse_spec(&redacted);
            assert_eq!(spec.changes_since(&stored), []);
            assert!(stored.check_secrets_present(Path::new("test.toml")).is_err());
        }
        assert_eq!(parse_spec(&text.replace("Fake", "Other")).changes_since(&spec), []);
        assert_eq!(Vec::from_iter(spec.get_secret_settings().keys()), ["api_key", "command", "db.pin", "word"]);
    }
}
