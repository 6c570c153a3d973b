//! What the names of files and folders say.

use std::str::FromStr;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::log::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Log(Format),
    /// A config, or JSON Lines under that extension.
    Json,
    Yaml,
    Toml,
    Gin,
    Zip,
}

/// Folders that hold software or its litter, and never logs.
const NO_LOGS: [&str; 6] = [".git", ".ipynb_checkpoints", "__MACOSX", "__pycache__", "node_modules", "site-packages"];

/// Whether a folder of this name, found within the chosen one, could hold logs.
pub fn may_hold_logs(name: &str) -> bool {
    !NO_LOGS.contains(&name)
}

pub fn kind(name: &str) -> Option<Kind> {
    let (folder, file) = split(name);
    // macOS keeps a file's attributes in `._<name>`.
    if file.starts_with("._") || folder.split('/').skip(1).any(|part| !may_hold_logs(part)) {
        return None;
    }
    let file = file.to_ascii_lowercase();
    Some(match file.rsplit_once('.').map_or("", |(_, extension)| extension) {
        // SLM-Lab's ranking of a search's trials.
        "csv" if file.ends_with("_experiment_df.csv") => return None,
        "csv" | "tsv" => Kind::Log(Format::Table),
        "txt" if file == "progress.txt" => Kind::Log(Format::Table),
        "jsonl" | "ndjson" => Kind::Log(Format::JsonLines),
        "json" => Kind::Json,
        "yaml" | "yml" => Kind::Yaml,
        "toml" => Kind::Toml,
        "gin" => Kind::Gin,
        "zip" => Kind::Zip,
        "npz" if file == "evaluations.npz" => Kind::Log(Format::Arrays),
        "profile-empty" | "sagemaker-uploaded" => return None,
        _ if file.contains("tfevents") => Kind::Log(Format::Events),
        _ => return None,
    })
}

/// Whether a file of this name, found in a folder, could be a log, a config or a zip.
pub fn is_relevant(name: &str) -> bool {
    kind(name).is_some()
}

/// The file that marks a directory as a site written by `trainer report`.
pub const SITE_MARKER: &str = "viewer_bg.wasm";

/// The folder, which may be empty, and the last part.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() || name.is_empty() { format!("{folder}{name}") } else { format!("{folder}/{name}") }
}

/// `path`, then each folder above it, and last the empty one.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| split(path).0))
}

/// A file's name without its folder and extension.
pub fn stem(path: &str) -> &str {
    let file = split(path).1;
    file.rsplit_once('.').map_or(file, |(stem, _)| stem)
}

/// Whether tools give this name to the log of every run, so that it is the folder that names the run.
pub fn is_conventional(stem: &str) -> bool {
    let known = ["", "history", "log", "logs", "metrics", "monitor", "progress", "result", "scalars", "trace"];
    known.iter().any(|known| stem.eq_ignore_ascii_case(known))
}

/// Sorts `seed_2` before `seed_10`.
pub fn natural_key(name: &str) -> Vec<(usize, Vec<u8>)> {
    let parts = name.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
    parts.map(|part| (if part[0].is_ascii_digit() { part.len() } else { usize::MAX }, part.to_vec())).collect()
}

/// For patterns written in this crate, which its tests compile.
pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// The seed in a name such as `seed_3`, `ppo_s3` or `CartPole-v1__ppo__3__1700000000`, and where its digits end.
pub fn seed_in(name: &str) -> Option<(u64, usize)> {
    static FORMS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [r"(?:(?:^|[^A-Za-z])(?i:seed)|Seed)[-_= ]?(\d+)", r"(?:^|[-_])s(\d+)(?:$|[-_.])", r"__(\d+)__"].map(pattern)
    });
    let digits = FORMS.iter().find_map(|form| form.captures(name)?.get(1))?;
    Some((digits.as_str().parse().ok()?, digits.end()))
}

/// Whether a name counts launches, as `PPO_1` and `version_0` do.
pub fn is_launch(name: &str) -> bool {
    static LAUNCH: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[A-Za-z]\w*[A-Za-z0-9]_\d{1,4}$"));
    LAUNCH.is_match(name) && seed_in(name).is_none()
}

/// Whether `path` is Sample Factory's `.summary/<policy index>`.
pub fn is_policy_directory(path: &str) -> bool {
    split(split(path).0).1 == ".summary"
}

/// `name` with each run of digits replaced by one `#`, which is equal for `run9` and `run10`.
pub fn mask_digits(name: &str) -> String {
    let mut masked = String::with_capacity(name.len());
    for character in name.chars() {
        if !character.is_ascii_digit() {
            masked.push(character);
        } else if !masked.ends_with('#') {
            masked.push('#');
        }
    }
    masked
}

/// Whether a name is SLM-Lab's `<spec>_t0_s3`, which counts sessions. Their seeds come from the clock.
pub fn is_session(name: &str) -> bool {
    static SESSION: LazyLock<Regex> = LazyLock::new(|| pattern(r"_t\d+_s\d+$"));
    SESSION.is_match(name)
}

/// The name, then each beginning of it that ends with a whole word, longest first.
pub fn beginnings(name: &str) -> impl Iterator<Item = &str> {
    [name].into_iter().chain(name.rmatch_indices(['_', '-', '.']).map(|(end, _)| &name[..end]))
}

/// The environment's id in a name such as `CartPole-v1_2` or `CartPole-v1__ppo__3__1700000000`.
pub fn task_in(name: &str) -> Option<&str> {
    static ID: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:^|[^A-Za-z0-9])([A-Z][a-z][A-Za-z0-9]*-v\d+)"));
    Some(ID.captures(name)?.get(1)?.as_str())
}

/// A regular expression whose first group, or else whole match, is a seed.
#[derive(Clone, Debug)]
pub struct SeedPattern(Regex);

impl FromStr for SeedPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Regex::new(text).map(Self).map_err(|error| format!(r"{error}; an example that works is 'run(\d+)'"))
    }
}

impl SeedPattern {
    /// The last match counts, as it is the nearest to the run.
    pub(super) fn seed_in(&self, path: &str) -> Option<u64> {
        let found = self.0.captures_iter(path).last()?;
        found.get(1).or(found.get(0))?.as_str().parse().ok()
    }
}

/// Whether `neighbour` may hold the settings of the log `chosen`, which lies in the same folder and was given alone.
/// A log with a name of its own may lie anywhere, so only files named after it count.
pub fn may_describe(neighbour: &str, chosen: &str) -> bool {
    let words = || stem(chosen).split(['_', '-', '.']);
    let fills_folder =
        kind(chosen) == Some(Kind::Log(Format::Events)) || words().next_back().is_some_and(is_conventional);
    let is_settings = matches!(kind(neighbour), Some(Kind::Json | Kind::Yaml | Kind::Toml | Kind::Gin | Kind::Zip));
    is_settings
        && neighbour != chosen
        && kind(chosen) != Some(Kind::Zip)
        && (fills_folder || stem(neighbour) == stem(chosen))
}
