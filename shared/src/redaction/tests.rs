use serde_json::json;

use super::*;
use crate::stats::Random;

const RANDOM: &str = "a1b2c3d4e5f6a7b8c9d0";

#[test]
fn is_secret_matches_credential_words_in_any_spelling() {
    let names = "api_key api-key apiKey APIKey APIKEY WANDB_API_KEY openaiapikey wandb_key wandb.key keys.wandb \
        hf_token HFToken authtoken token use_auth_token neptune_api_token aws_access_key_id AWS_SECRET_ACCESS_KEY \
        client_secret password PGPASSWORD db.passwd db_pass db_pwd auth auth.header credentials.name \
        secrets.tracker Authorization api_keys logger/api_key2 --private-key";
    for name in names.split(' ') {
        assert!(is_secret(name, "lowercase"), "{name}");
    }
}

#[test]
fn is_secret_keeps_hyperparameters() {
    for (name, value) in [
        ("max_tokens", "512"),
        ("max_token", "512"),
        ("token_dim", "64"),
        ("token_type", "BPE"),
        ("pad_token", "<pad>"),
        ("tokenizer", "GPT2"),
        ("obs_key", "Camera0"),
        ("obs_keys", "Camera0"),
        ("achieved_key", "achieved_goal"),
        ("rng_key", "42"),
        ("key", "42"),
        ("keys", "observation"),
        ("key_size", "64"),
        ("monkey", "Yes"),
        ("keyframe", "Home"),
        ("author", "Ada"),
        ("forward_pass", "Fused"),
        ("password_file", "a.txt"),
        ("use_auth", "True"),
        ("api_key", ""),
        ("api_key", "$API_KEY"),
        ("api_key", "${oc.env:API_KEY}"),
        ("tasks.DoorKey.env", "MiniGrid-DoorKey-5x5-v0"),
    ] {
        assert!(!is_secret(name, value), "{name}");
    }
}

#[test]
fn is_secret_uses_the_value_for_ambiguous_names() {
    for (name, value) in [
        ("key", "Hunter2"),
        ("keys", "Hunter2"),
        ("tracker_key", RANDOM),
        ("key_for_tracker", RANDOM),
        ("password", "1234"),
    ] {
        assert!(is_secret(name, value), "{name}");
    }
}

#[test]
fn redact_text_replaces_only_the_secret() {
    for (text, expected) in [
        ("WANDB_API_KEY=abc python train.py --lr=3", "WANDB_API_KEY=… python train.py --lr=3"),
        ("train --password abc --lr 3", "train --password … --lr 3"),
        ("train --token='a b' x", "train --token='…' x"),
        ("['t.py', '--api-key', 'abc', '--hf_token=d', '-v']", "['t.py', '--api-key', '…', '--hf_token=…', '-v']"),
        ("Namespace(api_key='a\\'b', lr=3, secret=x)", "Namespace(api_key='…', lr=3, secret=…)"),
        (r#"{"lr":3,"db":{"password":"a,b"},"passwd":12}"#, r#"{"lr":3,"db":{"password":"…"},"passwd":…}"#),
        (r#""{\"token\": \"abc\", \"n\": 1}""#, r#""{\"token\": \"…\", \"n\": 1}""#),
        ("os.environ['HF_TOKEN'] = 'abc'", "os.environ['HF_TOKEN'] = '…'"),
        ("api_key: abc\nlr: 3", "api_key: …\nlr: 3"),
        ("Authorization: Bearer abc.def", "Authorization: Bearer …"),
        ("sent Bearer Ab1.c", "sent Bearer …"),
        ("postgresql://me:p@ss@db:5432/x redis://:a/b@db", "postgresql://me:…@db:5432/x redis://:…@db"),
        ("git+https://abc@example.org/x.git", "git+https://…@example.org/x.git"),
        ("https://example.org/?access_token=abc&page=2", "https://example.org/?access_token=…&page=2"),
        ("login hf_a1b2c3d4e5f6a7b8c9d0 done", "login … done"),
        ("--token=abc{seed}", "--token=…{seed}"),
    ] {
        assert_eq!(redact_text(text), expected);
        assert_eq!(redact_text(expected), expected);
    }
}

#[test]
fn redact_text_keeps_text_without_secrets() {
    for text in [
        "KeyError: 'Observation'",
        "auth.toml: No such file",
        "--max_tokens=512 --obs_key Pixels --no-auth train.py --token --verbose",
        "--api-key={api_key} --password $PASSWORD mysql://me:{pw}@db",
        "if token == other",
        "TOKEN= python train.py",
        "ssh://git@example.org/x http://localhost:8080/a@b http://[::1]:80/a@b",
    ] {
        assert_eq!(redact_text(text), text);
    }
}

#[test]
fn redact_config_removes_secrets_at_any_depth() {
    let to_config = |value: Value| serde_json::from_value::<Config>(value).unwrap();
    let mut config = to_config(json!({
        "hub.token": "abc", "auth": ["me", "abc"], "password": 1234, "max_tokens": 5, "use_auth": true,
        "argv": ["--password", "a b", "--api_key=a'b", "--secret", 1234, "--lr", "3", "A_TOKEN=abc run --lr 3"],
        "loggers": [{"options": {"apiKey": "abc", "project": "p"}}, {"name": "HF_TOKEN", "value": "abc"}],
    }));
    redact_config(&mut config);
    let expected = to_config(json!({
        "max_tokens": 5, "use_auth": true,
        "argv": ["--password", "…", "--api_key=…", "--secret", "…", "--lr", "3", "A_TOKEN=… run --lr 3"],
        "loggers": [{"options": {"project": "p"}}, {"name": "HF_TOKEN"}],
    }));
    assert_eq!(config, expected);
}

#[test]
fn find_secrets_returns_valid_ranges_for_random_text() {
    let pieces: Vec<&str> = "token|--key|Bearer|https|://|=|:| |\"|'|\\|{|}|@|/|,|é|…|A1|\n|]|$".split('|').collect();
    let mut random = Random(0);
    for _ in 0..20_000 {
        let text: String = (0..12).map(|_| pieces[random.below(pieces.len())]).collect();
        let ranges = find_secrets(&text);
        assert!(ranges.iter().all(|range| text.get(range.clone()).is_some()), "{text}");
        assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start), "{text}");
    }
}
