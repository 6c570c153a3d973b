//! Classification of a named value as a secret, by the words of its name.
//!
//! `key` and `token` are also machine-learning terms, so the words beside them and the form of the value count too.

const PASSWORD_WORDS: &str =
    "password passwords passwd passphrase secret secrets credential credentials creds auth oauth authorization";

/// Before `key` or `token`, or after `keys` or `tokens`, these mean a credential.
const CREDENTIAL_QUALIFIERS: &str = "access account admin anthropic api app aws azure bearer bot client comet consumer \
    db deploy encryption gcp github gitlab hf hub huggingface kaggle licence license master mlflow neptune openai \
    private refresh service session signing slack ssh subscription user wandb";

/// Before `key` or `token`, these mean a field of the data or an entry of a vocabulary.
const DATA_QUALIFIERS: &str = "act action actions bos cache cls done end eos goal group image in index info input \
    label loss mask max metric min monitor n next num obs observation observations out output pad per prng random \
    return reward rng seed sep sort special start state step stop target task unk value";

/// A name that ends with one of these describes a secret and does not contain it, as `password_file` does.
const DESCRIPTORS: &str =
    "budget count dim dir enabled file len length level limit method mode name path size timeout type";

/// The shortest run of letters and digits that is taken as randomly generated.
const MIN_RANDOM_LENGTH: usize = 16;
/// The longest word of a field name such as `achieved_goal`.
const MAX_WORD_LENGTH: usize = 14;

/// The values that are secrets under a name, from none to all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sensitivity {
    None,
    /// Text that looks randomly generated.
    RandomText,
    /// Text that does not look like a field name.
    OpaqueText,
    Text,
    TextAndNumbers,
}

fn contains_word(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

/// A test without allocation that rules out most names.
pub(super) fn has_secret_word(name: &str) -> bool {
    const STEMS: [&[u8]; 7] = [b"key", b"token", b"secret", b"pass", b"cred", b"auth", b"pwd"];
    STEMS.iter().any(|stem| name.as_bytes().windows(stem.len()).any(|window| window.eq_ignore_ascii_case(stem)))
}

/// The lower-case words of `name`, split at punctuation, digits, case changes and known suffixes as in `apikey`.
fn split_words(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    for part in name.split(|character: char| !character.is_ascii_alphabetic()) {
        let bytes = part.as_bytes();
        let mut start = 0;
        for end in 1..=bytes.len() {
            let is_upper = |index: usize| bytes.get(index).is_some_and(u8::is_ascii_uppercase);
            let is_lower = |index: usize| bytes.get(index).is_some_and(u8::is_ascii_lowercase);
            // The last condition ends an acronym, as in `APIKey`.
            if end == bytes.len() || (is_upper(end) && (is_lower(end - 1) || is_lower(end + 1))) {
                push_compound(&mut words, &part[start..end].to_ascii_lowercase());
                start = end;
            }
        }
    }
    words
}

fn push_compound(words: &mut Vec<String>, word: &str) {
    for suffix in ["password", "passwd", "secret", "credentials", "token", "key"] {
        let Some(prefix) = word.strip_suffix(suffix).filter(|prefix| !prefix.is_empty()) else { continue };
        // `monkey` and `hotkey` are single words.
        let is_qualifier = contains_word(CREDENTIAL_QUALIFIERS, prefix) || contains_word(PASSWORD_WORDS, prefix);
        if suffix != "key" || is_qualifier || prefix.ends_with("api") {
            let prefix = if prefix.ends_with("api") { "api" } else { prefix };
            words.extend([prefix.into(), suffix.into()]);
            return;
        }
    }
    words.push(word.into());
}

fn classify_name(name: &str) -> Sensitivity {
    if !has_secret_word(name) {
        return Sensitivity::None;
    }
    let words = split_words(name);
    let leaf_length = split_words(name.rsplit(['.', '/']).next().unwrap_or(name)).len();
    let ends_with_descriptor = words.last().is_some_and(|word| contains_word(DESCRIPTORS, word));
    let classify_word = |index: usize| {
        let previous = index.checked_sub(1).map_or("", |previous| &words[previous]);
        let next = words.get(index + 1).map_or("", String::as_str);
        let is_last = index + 1 == words.len();
        let is_qualified = contains_word(CREDENTIAL_QUALIFIERS, previous);
        let credential = if is_last { Sensitivity::TextAndNumbers } else { Sensitivity::Text };
        let sensitivity = match words[index].as_str() {
            "key" | "token" | "pass" | "pwd" if is_qualified => credential,
            "key" | "keys" | "token" | "tokens" if contains_word(DATA_QUALIFIERS, previous) => Sensitivity::None,
            "key" | "keys" | "token" | "tokens" if is_qualified || contains_word(CREDENTIAL_QUALIFIERS, next) => {
                Sensitivity::Text
            }
            "token" if is_last => Sensitivity::Text,
            "key" | "keys" | "tokens" if is_last => Sensitivity::OpaqueText,
            "token" => Sensitivity::OpaqueText,
            "key" | "keys" | "tokens" => Sensitivity::RandomText,
            word if contains_word(PASSWORD_WORDS, word) => credential,
            _ => Sensitivity::None,
        };
        let is_described = ends_with_descriptor && index + leaf_length >= words.len();
        if is_described { sensitivity.min(Sensitivity::RandomText) } else { sensitivity }
    };
    (0..words.len()).map(classify_word).max().unwrap_or(Sensitivity::None)
}

/// Whether the last word of `name` is the one that makes it sensitive, as in `api_key` but not `auth.toml`.
pub(super) fn ends_with_secret_word(name: &str) -> bool {
    has_secret_word(name) && split_words(name).last().is_some_and(|word| has_secret_word(word))
}

pub(super) fn is_random_text(value: &str) -> bool {
    value.split(|character: char| !character.is_ascii_alphanumeric()).any(|run| {
        run.len() >= MIN_RANDOM_LENGTH
            && run.bytes().any(|byte| byte.is_ascii_digit())
            && run.bytes().any(|byte| byte.is_ascii_alphabetic())
    })
}

/// As in `observation`, `eval/mean_reward` or `camera_0`.
pub(super) fn is_field_name(value: &str) -> bool {
    value.split(['_', '/', '.']).all(|word| {
        let is_index = word.len() <= 2 && word.bytes().all(|byte| byte.is_ascii_digit());
        is_index || (word.len() <= MAX_WORD_LENGTH && word.bytes().all(|byte| byte.is_ascii_lowercase()))
    })
}

/// Whether `value` says where the secret is, as `$TOKEN`, `${oc.env:TOKEN}` and `{api_key}` do.
fn is_reference(value: &str) -> bool {
    let is_variable = |name: &str| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let is_interpolation = |rest: &str| rest.starts_with('{') && rest.ends_with('}') && !rest.contains([',', '-']);
    value.strip_prefix('$').is_some_and(|rest| is_variable(rest) || is_interpolation(rest))
        || super::text::find_placeholder(value) == Some(0..value.len())
}

pub(super) fn is_literal(value: &str) -> bool {
    let is_keyword = ["true", "false", "none", "null"].iter().any(|keyword| value.eq_ignore_ascii_case(keyword));
    !value.is_empty() && !is_keyword && !is_reference(value)
}

/// Whether `value` is a credential when it is given under `name`: a dotted key, an option or an environment variable.
pub fn is_secret(name: &str, value: &str) -> bool {
    let sensitivity = classify_name(name);
    if sensitivity == Sensitivity::None || !is_literal(value) {
        return false;
    }
    let is_number = value.len() < MIN_RANDOM_LENGTH
        && value.starts_with(|first: char| first.is_ascii_digit() || first == '-')
        && value.parse::<f64>().is_ok();
    match sensitivity {
        Sensitivity::None => false,
        Sensitivity::RandomText => is_random_text(value),
        Sensitivity::OpaqueText => !is_number && !is_field_name(value),
        Sensitivity::Text => !is_number,
        Sensitivity::TextAndNumbers => true,
    }
}
