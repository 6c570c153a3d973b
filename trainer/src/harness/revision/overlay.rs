//! Virtual environments layered over the user's, so that a checkout can import their packages and install its own.
//!
//! An overlay starts empty, and a `.pth` file adds the user's packages behind its own. pip and uv only change the
//! environment that they run in, so the user's stays as it is. The same file loads the import probe, which therefore
//! also runs under `python -I` and in scripts that reset `PYTHONPATH`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::system::python;

const PROBE_MODULE: &str = "_lockstep_probe";
/// Python reads `.pth` files in order of name, and the overlay's own installs must come first.
const PTH_FILE: &str = "zz_lockstep.pth";
/// A larger file in `bin` is a program, and not a script that names its interpreter.
const MAX_SCRIPT_BYTES: u64 = 1 << 16;
const QUERY: &str =
    "import site, sys; print(sys.prefix, *site.getsitepackages(), site.getusersitepackages(), sep='\\n')";

pub struct Overlay {
    /// The real path of the user's `sys.prefix`.
    pub original: PathBuf,
    pub directory: PathBuf,
}

/// An interpreter as the user's command would find it.
pub struct Interpreter {
    program: String,
    working_directory: PathBuf,
    pub prefix: PathBuf,
    site_directories: Vec<PathBuf>,
}

pub fn is_virtual_environment(directory: &Path) -> bool {
    directory.join("pyvenv.cfg").is_file()
}

fn list_entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn list_site_directories(prefix: &Path) -> Vec<PathBuf> {
    list_entries(&prefix.join("lib")).map(|version| version.join("site-packages")).filter(|it| it.is_dir()).collect()
}

/// Writes a program that runs `interpreter` with `arguments` and then its own.
pub fn write_launcher(path: &Path, interpreter: &Path, arguments: &str) -> Result<()> {
    let quoted = interpreter.display().to_string().replace('\'', r"'\''");
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(path, format!("#!/bin/sh\nexec '{quoted}' {arguments} \"$@\"\n"))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

impl Interpreter {
    /// None if `program` does not start.
    pub fn query(program: &str, working_directory: &Path) -> Option<Self> {
        let mut command = python::create_command(program.as_ref(), working_directory);
        let output = command.args(["-c", QUERY]).output().ok().filter(|output| output.status.success())?;
        let text = String::from_utf8(output.stdout).ok()?;
        let mut paths = text.lines().map(PathBuf::from).filter(|path| path.is_absolute());
        let prefix = paths.next()?.canonicalize().ok()?;
        let site_directories = paths.collect();
        Some(Self { program: program.into(), working_directory: working_directory.into(), prefix, site_directories })
    }

    /// Whether a package was installed from `working_tree`, editable or not.
    pub fn has_project_install(&self, working_tree: &Path) -> bool {
        let find_record = |path: PathBuf| match path.extension()?.to_str()? {
            "dist-info" => Some(path.join("direct_url.json")),
            "pth" | "egg-link" => Some(path),
            _ => None,
        };
        let entries = self.site_directories.iter().flat_map(|directory| list_entries(directory));
        let mut texts = entries.filter_map(find_record).filter_map(|path| fs::read_to_string(path).ok());
        texts.any(|text| text.contains(&*working_tree.to_string_lossy()))
    }
}

impl Overlay {
    /// Layers `directory` over the virtual environment at `original`, unless a resumed check has done so already.
    pub fn from_virtual_environment(original: &Path, directory: PathBuf) -> Result<Self> {
        let overlay = Self { original: original.canonicalize()?, directory };
        if !is_virtual_environment(&overlay.directory) {
            let created = overlay.mirror(original);
            created.with_context(|| format!("cannot layer an environment over {}", original.display()))?;
        }
        Ok(overlay)
    }

    /// Layers `directory` over a system or conda interpreter.
    pub fn from_base_interpreter(interpreter: &Interpreter, directory: PathBuf) -> Result<Self> {
        let overlay = Self { original: interpreter.prefix.clone(), directory };
        if !is_virtual_environment(&overlay.directory) {
            let mut command = python::create_command(interpreter.program.as_ref(), &interpreter.working_directory);
            command.args(["-m", "venv", "--without-pip", "--system-site-packages"]).arg(&overlay.directory);
            let output = command.output()?;
            let stderr = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.success(), "`{} -m venv` failed: {}", interpreter.program, stderr.trim());
            list_site_directories(&overlay.directory).iter().try_for_each(|site| write_hook(site, None))?;
        }
        Ok(overlay)
    }

    fn mirror(&self, spelled_original: &Path) -> Result<()> {
        fs::create_dir_all(self.directory.join("bin"))?;
        for site in list_site_directories(&self.original) {
            write_hook(&self.directory.join(site.strip_prefix(&self.original)?), Some(&site))?;
        }
        symlink("lib", self.directory.join("lib64"))?;
        let prefixes = [spelled_original, &self.original].map(|path| path.display().to_string());
        for path in list_entries(&self.original.join("bin")) {
            let target = self.directory.join(path.strip_prefix(&self.original)?);
            let metadata = path.symlink_metadata()?;
            let is_small_file = metadata.is_file() && metadata.len() <= MAX_SCRIPT_BYTES;
            match is_small_file.then(|| fs::read_to_string(&path).ok()).flatten() {
                Some(script) => {
                    let prefix = prefixes.iter().find(|prefix| script.contains(*prefix)).unwrap_or(&prefixes[0]);
                    fs::write(&target, script.replace(prefix, &self.directory.to_string_lossy()))?;
                    fs::set_permissions(&target, metadata.permissions())?;
                }
                None => symlink(&path, &target)?,
            }
        }
        // Last, since it marks the overlay as complete.
        fs::write(self.directory.join("pyvenv.cfg"), fs::read(self.original.join("pyvenv.cfg"))?)?;
        Ok(())
    }

    /// Whether anything was installed into it, or a tool has replaced it by an environment of its own.
    pub fn has_own_packages(&self) -> bool {
        list_site_directories(&self.directory).iter().any(|site| {
            let is_distribution = |path: PathBuf| path.extension().is_some_and(|extension| extension == "dist-info");
            !site.join(PTH_FILE).exists() || list_entries(site).any(is_distribution)
        })
    }
}

fn write_hook(site_directory: &Path, original: Option<&Path>) -> Result<()> {
    fs::create_dir_all(site_directory)?;
    fs::write(site_directory.join(format!("{PROBE_MODULE}.py")), python::PROBE)?;
    // A JSON string is a Python string literal too.
    let literal = original.map(|path| serde_json::to_string(&path.to_string_lossy())).transpose()?;
    let layer = literal.map(|literal| format!("import site; site.addsitedir({literal})\n")).unwrap_or_default();
    Ok(fs::write(site_directory.join(PTH_FILE), format!("{layer}import {PROBE_MODULE}\n"))?)
}
