//! Keeping the machine out of bundles and reports, which people publish. What a command or its logs say passes
//! through here.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

use regex_lite::Regex;
use shared::bundle::Logged;
use shared::finding::Finding;
use shared::load::Problem;
use shared::run::{Config, Facts, Run, Status};
use shared::snapshot::{Group, Study};

use super::secrets;

/// An absolute path: what comes before it, and its last part. `a/b`, `{out}/b`, `</a></b>` and `//host` are not.
static PATH: LazyLock<Regex> = LazyLock::new(|| {
    let (root, part) = (r"(?:/|file:///?|[A-Za-z]:(?:\\+|/)|\\\\)", r#"[^\s"'`/\\,:;<>\])]"#);
    Regex::new(&format!(r#"(^|[\s"'`=(\[{{<>,:;|@]|(?:^|\s)-[A-Za-z]){root}(?:{part}+(?:\\+|/))+({part}*)"#))
        .expect("the pattern is valid")
});

/// This machine's name and the user's, as whole words. Names that are also everyday words identify nobody.
static NAMES: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let short_host = host.split('.').next().map(String::from);
    // Containers and schedulers often set no variable that names the user.
    let home = std::env::home_dir().filter(|home| home.starts_with("/home") || home.starts_with("/Users"));
    let owner = home.and_then(|home| Some(home.iter().skip(2).last()?.to_string_lossy().into()));
    let [user, login] = ["USER", "LOGNAME"].map(|name| std::env::var(name).ok());
    let names = [Some(host), short_host, user, login, owner].into_iter().flatten();
    let telling =
        names.filter(|name| name.len() > 2 && !["root", "user", "runner", "localhost"].contains(&name.as_str()));
    let pattern = telling.map(|name| regex_lite::escape(&name)).collect::<Vec<_>>().join("|");
    Regex::new(&format!(r"(^|[^A-Za-z0-9])(?:{pattern})([^A-Za-z0-9]|$)")).ok().filter(|_| !pattern.is_empty())
});

/// Part of the keys of a config that contains the whole process environment.
const ENVIRONMENT_TABLE: &str = "environ.";

/// The names of settings that say whose machine it was, however short or everyday the answer.
const WHOSE: [&str; 5] = ["host", "hostname", "host_name", "username", "user_name"];

fn without_folders(text: &str) -> Cow<'_, str> {
    PATH.replace_all(text, "${1}…/${2}")
}

/// Removes secrets, the directories of absolute paths, and the names of the host and the user.
pub fn scrub(text: &str) -> String {
    let text = secrets::redact_text(text);
    let text = without_folders(&text);
    let Some(names) = NAMES.as_ref().filter(|names| names.is_match(&text)) else { return text.into() };
    // Twice, since in `user@host` the first match takes the border that the second needs.
    names.replace_all(&names.replace_all(&text, "${1}…${2}"), "${1}…${2}").into()
}

pub fn scrub_toml(value: &mut toml::Value) {
    match value {
        toml::Value::String(text) => *text = scrub(text),
        toml::Value::Array(items) => items.iter_mut().for_each(scrub_toml),
        toml::Value::Table(table) => table.iter_mut().for_each(|(_, value)| scrub_toml(value)),
        _ => {}
    }
}

fn scrub_json(value: &mut serde_json::Value, scrub: &mut impl FnMut(&str) -> String) {
    match value {
        serde_json::Value::String(text) => *text = scrub(text),
        serde_json::Value::Array(items) => items.iter_mut().for_each(|item| scrub_json(item, scrub)),
        serde_json::Value::Object(object) => object.values_mut().for_each(|item| scrub_json(item, scrub)),
        _ => {}
    }
}

fn is_machine_setting(key: &str) -> bool {
    let key = key.to_lowercase();
    key.contains(ENVIRONMENT_TABLE) || key.rsplit('.').next().is_some_and(|name| WHOSE.contains(&name))
}

/// What a command's own logs record about their run. Its workers are renamed, since their folders may name the host.
pub fn logged(run: &mut Run) -> Logged {
    run.config.retain(|key, _| !is_machine_setting(key));
    // Runs are compared within their task, so its name must not depend on whether the host is called `hopper`.
    let task = run.task.as_deref().map(|task| without_folders(task).into());
    Words { task, ..Words::of(run).scrubbed(&mut Aliases::default()) }.put_in(run);
    Logged::of(run)
}

/// A study as a report holds it. The viewer compares its runs again, so what differed before scrubbing still does.
pub fn published<'a>(study: &'a Study) -> Study<'a> {
    let mut aliases = Aliases::default();
    let mut publish = |group: &'a Group| {
        let mut runs = Cow::Borrowed(&group.runs[..]);
        for (index, words) in group.runs.iter().map(Words::of).enumerate() {
            let scrubbed = words.clone().scrubbed(&mut aliases);
            // Most runs have nothing to hide, and their points are then not copied.
            if scrubbed != words {
                scrubbed.put_in(&mut runs.to_mut()[index]);
            }
        }
        let scrubbed = |Problem { file, message }: &Problem| Problem { file: scrub(file), message: scrub(message) };
        let [errors, skipped] = [&group.errors, &group.skipped].map(|all| all.iter().map(scrubbed).collect());
        Group { errors, skipped, ..Group::new(aliases.name(SIDE, &group.name, scrub), runs) }
    };
    let groups = study.groups.iter().map(&mut publish).collect();
    let (remarks, output) = (study.remarks.iter().map(|remark| scrub(remark)).collect(), scrub(&study.output));
    Study { name: study.name.clone(), groups, options: study.options.clone(), remarks, output }
}

/// All that a run says in words, but for the names of its series, by which options and gates find them.
#[derive(Clone, PartialEq)]
struct Words {
    name: String,
    /// None too for a trial, which a search knows by this name.
    task: Option<String>,
    workers: Vec<String>,
    seed_source: Option<String>,
    config_sources: Vec<String>,
    config: Config,
    code: Facts,
    platform: Facts,
    status: Status,
    findings: Vec<Finding>,
}

impl Words {
    fn of(run: &Run) -> Self {
        Self {
            name: run.name.clone(),
            task: run.task.clone().filter(|_| run.experiment.is_none()),
            workers: run.workers.iter().map(|worker| worker.name.clone()).collect(),
            seed_source: run.seed_source.clone(),
            config_sources: run.config_sources.clone(),
            config: run.config.clone(),
            code: run.code.clone(),
            platform: run.platform.clone(),
            status: run.status.clone(),
            findings: run.findings.clone(),
        }
    }

    fn put_in(self, run: &mut Run) {
        run.workers.iter_mut().zip(self.workers).for_each(|(worker, name)| worker.name = name);
        (run.name, run.seed_source, run.config_sources) = (self.name, self.seed_source, self.config_sources);
        (run.config, run.code, run.platform) = (self.config, self.code, self.platform);
        (run.task, run.status, run.findings) = (self.task.or(run.task.take()), self.status, self.findings);
    }

    fn scrubbed(mut self, aliases: &mut Aliases) -> Self {
        for (key, value) in &mut self.config {
            if is_machine_setting(key) && !value.is_null() {
                *value = aliases.name(key, &value.to_string(), |_| "…".into()).into();
            } else {
                scrub_json(value, &mut |text| aliases.name(key, text, scrub));
            }
        }
        // A table may be keyed by paths, which then follow a dot.
        let mut hide = |key: &str| aliases.name(KEY, key, |key| key.split_inclusive('.').map(scrub).collect());
        let mut key = |key: String| if key.contains(['/', '\\']) { hide(&key) } else { key };
        self.config = self.config.into_iter().map(|(name, value)| (key(name), value)).collect();
        self.code.iter_mut().chain(&mut self.platform).for_each(|(key, text)| *text = aliases.name(key, text, scrub));
        let mut names: Vec<&mut String> =
            self.workers.iter_mut().chain([&mut self.name]).chain(&mut self.task).collect();
        let mut prose: Vec<&mut String> = self.config_sources.iter_mut().chain(&mut self.seed_source).collect();
        for Finding { runs, message, remedy, .. } in &mut self.findings {
            names.extend(runs);
            prose.extend([message, remedy]);
        }
        if let Status::Failed { reason } = &mut self.status {
            prose.push(reason);
        }
        names.into_iter().for_each(|name| *name = aliases.name(RUN, name, scrub));
        prose.into_iter().for_each(|text| *text = scrub(text));
        self
    }
}

/// Keys under which names get their aliases, apart from any setting's.
const RUN: &str = "\0run";
const KEY: &str = "\0key";
const SIDE: &str = "\0side";

/// What stands for each text of each setting. Texts that are scrubbed to the same words are numbered.
#[derive(Default)]
struct Aliases {
    by_text: HashMap<(String, String), String>,
    uses: HashMap<(String, String), usize>,
}

impl Aliases {
    fn name(&mut self, key: &str, text: &str, scrub: impl Fn(&str) -> String) -> String {
        let alias = || {
            let scrubbed = scrub(text);
            let uses = self.uses.entry((key.into(), scrubbed.clone())).and_modify(|uses| *uses += 1).or_insert(1);
            if *uses == 1 { scrubbed } else { format!("{scrubbed} ({uses})") }
        };
        self.by_text.entry((key.into(), text.into())).or_insert_with(alias).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absolute_paths_lose_their_folders_and_other_slashes_stay() {
        for (text, scrubbed) in [
            ("/home/ada/.venv/bin/python", "…/python"),
            ("--data=/mnt/lab/set.npz", "--data=…/set.npz"),
            ("File \"/srv/a/train.py\", line 3", "File \"…/train.py\", line 3"),
            ("ALE/Pong-v5 and scripts/rl/train.py in {out}/tb/x", "ALE/Pong-v5 and scripts/rl/train.py in {out}/tb/x"),
            (r"--out=C:\Users\ada\logs -v", "--out=…/logs -v"),
            ("`/srv/a/go` -I/usr/include <in /a/b.py>;/c/d/e", "`…/go` -I…/include <in …/b.py>;…/e"),
            ("<a><b></b></a> </srv/a/in >/srv/a/out", "<a><b></b></a> <…/in >…/out"),
            ("file:///home/ada/mlruns", "…/mlruns"),
            ("https://example.org/a/b", "https://example.org/a/b"),
        ] {
            assert_eq!(scrub(text), scrubbed);
        }
    }

    #[test]
    fn a_report_hides_paths_and_the_environment_but_keeps_which_differ() {
        let run = |folder: &str, home: &str| Run {
            config: [("logs", folder), ("environ.HOME", home)].map(|(key, text)| (key.into(), text.into())).into(),
            ..Run::default()
        };
        let runs = vec![run("/home/ada/logs", "a1"), run("/home/eve/logs", "a1"), run("/home/ada/logs", "b2")];
        let study = Study { groups: vec![Group::new("side".into(), runs)], ..Study::default() };
        let shown = published(&study);
        let values = |key: &str| shown.groups[0].runs.iter().map(|run| run.config[key].clone()).collect::<Vec<_>>();
        assert_eq!(values("logs"), ["…/logs", "…/logs (2)", "…/logs"]);
        assert_eq!(values("environ.HOME"), ["…", "…", "… (2)"]);
    }
}
