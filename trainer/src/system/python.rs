//! Loading `python_probe.py` into the Python processes of a command, and reading what it reports.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex};

use anyhow::{Context, Result};
use shared::run::Facts;
use tempfile::TempDir;

use super::output;
use super::process::Variables;

pub const PROBE: &str = include_str!("python_probe.py");
pub const CONFIG_VARIABLE: &str = "LOCKSTEP_PROBE_CONFIG";
const VERSIONS_VARIABLE: &str = "LOCKSTEP_PROBE_VERSIONS";
/// The first record of each process.
const INTERPRETER_KEY: &str = "python";
/// Facts of Lockstep's own, which a package of the same name must not replace.
const RESERVED_KEYS: [&str; 5] = ["device", "engine", "environment", "platform", "processor"];

/// Whether `program` is named like a Python interpreter, as `.venv/bin/python3.12` is.
pub fn is_interpreter(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or_default();
    let version = name.strip_prefix("python").or_else(|| name.strip_prefix("pypy"));
    version.is_some_and(|version| version.chars().all(|letter| letter.is_ascii_digit() || ".t".contains(letter)))
}

/// The value that a child process gets for `name` once `variables` are applied.
pub fn get_variable(variables: &Variables, name: &str) -> Option<OsString> {
    match variables.iter().rfind(|(key, _)| key == name) {
        Some((_, value)) => value.clone(),
        None => std::env::var_os(name),
    }
}

/// The entries of a search path such as `PATH`.
pub fn get_search_path(variables: &Variables, name: &str) -> Vec<PathBuf> {
    get_variable(variables, name).iter().filter(|value| !value.is_empty()).flat_map(std::env::split_paths).collect()
}

pub fn apply_variables(command: &mut Command, variables: &Variables) {
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

/// Makes Python load the probe when `directory` is first in its `PYTHONPATH`.
pub fn write_probe(directory: &Path) -> Result<()> {
    output::write_file(&directory.join("sitecustomize.py"), PROBE.as_bytes())
}

/// The tab-separated records of a file that the probe appended to. A missing file has none.
pub fn read_records(path: &Path) -> Vec<(String, String)> {
    let bytes = std::fs::read(path).unwrap_or_default();
    let parse = |line: &str| line.split_once('\t').map(|(key, value)| (key.to_owned(), value.to_owned()));
    String::from_utf8_lossy(&bytes).lines().filter_map(parse).collect()
}

/// Collects the interpreter's and the installed packages' versions from one run of a command.
pub struct VersionProbe {
    directory: TempDir,
}

impl VersionProbe {
    /// Adds to the command's `variables` what loads the probe.
    pub fn install(variables: &mut Variables) -> Result<Self> {
        let probe = Self { directory: output::scratch("lockstep-probe-")? };
        let directory = std::path::absolute(probe.directory.path())?;
        std::fs::write(directory.join("sitecustomize.py"), PROBE).with_context(|| output::cannot_write(&directory))?;
        let search_path = [vec![directory], get_search_path(variables, "PYTHONPATH")].concat();
        variables.push(("PYTHONPATH".into(), Some(std::env::join_paths(search_path)?)));
        variables.push((VERSIONS_VARIABLE.into(), Some(std::path::absolute(probe.get_report_path())?.into())));
        Ok(probe)
    }

    fn get_report_path(&self) -> PathBuf {
        self.directory.path().join("versions")
    }

    /// Those of the last Python process to start, since launchers and installers come before the training script.
    fn read_report(&self) -> Facts {
        let records = read_records(&self.get_report_path());
        let start = records.iter().rposition(|(key, _)| key == INTERPRETER_KEY).unwrap_or_default();
        records.into_iter().skip(start).filter(|(key, _)| !RESERVED_KEYS.contains(&key.as_str())).collect()
    }

    /// Call it once the command has ended. The result is empty if the command ran no Python.
    pub fn collect_versions(&self, program: &str, directory: &Path, variables: &Variables) -> Facts {
        static BY_INTERPRETER: LazyLock<Mutex<HashMap<(String, PathBuf), Facts>>> = LazyLock::new(Mutex::default);

        let reported = self.read_report();
        if !reported.is_empty() || !is_interpreter(program) {
            return reported;
        }
        // Python's -S, -E and -I keep the probe out, so the interpreter is started once without them.
        let query_interpreter = || {
            let mut command = create_command(program.as_ref(), directory);
            apply_variables(&mut command, variables);
            // The records of `check --against` must come from the command alone.
            command.env_remove(CONFIG_VARIABLE);
            let _ = command.args(["-c", ""]).stdout(Stdio::null()).stderr(Stdio::null()).status();
            self.read_report()
        };
        let mut cache = BY_INTERPRETER.lock().expect("the query does not panic");
        cache.entry((program.into(), directory.into())).or_insert_with(query_interpreter).clone()
    }
}

/// A command that runs in `directory`, from which a relative `program` is found too.
pub fn create_command(program: &OsStr, directory: &Path) -> Command {
    let directory = std::path::absolute(directory.join(".")).unwrap_or_else(|_| directory.into());
    let is_path = program.as_encoded_bytes().contains(&b'/');
    let mut command = Command::new(if is_path { directory.join(program) } else { program.into() });
    command.current_dir(directory).stdin(Stdio::null());
    command
}
