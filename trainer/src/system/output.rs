//! Writing results: files so that a reader sees the old content or the new and never a part, and stdout.

use std::fs::{File, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Seek, SeekFrom, StdoutLock, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use shared::report::Terminal;
use tempfile::{NamedTempFile, PersistError, TempDir};

const PENDING: &str = ".lockstep-";
/// Sentences are hard to read on a wider line.
const WIDEST_LINE: usize = 120;

/// A file under a temporary name beside its destination. Dropped unfinished, it leaves nothing behind.
pub struct PendingFile {
    temporary: NamedTempFile,
    destination: PathBuf,
    is_spoiled: bool,
}

impl PendingFile {
    /// Makes the destination's folder too. A link stays, and the file that it leads to is replaced.
    pub fn create(destination: &Path) -> Result<Self> {
        let target = destination.is_symlink().then(|| destination.canonicalize().ok()).flatten();
        let destination = target.as_deref().unwrap_or(destination);
        let folder = destination.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        Self::create_in(folder, destination)
    }

    /// The temporary file goes in `folder`, which must be on the destination's file system.
    pub fn create_in(folder: &Path, destination: &Path) -> Result<Self> {
        let is_no_file = destination.exists() && !destination.is_file();
        ensure!(!is_no_file, "cannot write {}, which is a folder or a device; name a file", destination.display());
        let temporary = std::fs::create_dir_all(folder)
            .and_then(|()| tempfile::Builder::new().prefix(PENDING).make_in(folder, |path| File::create_new(path)))
            .with_context(|| cannot_write(destination))?;
        Ok(Self { temporary, destination: destination.to_owned(), is_spoiled: false })
    }

    /// A file that has all its content, and lacks only its name.
    pub fn filled(destination: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Self> {
        let mut out = BufWriter::new(Self::create(destination)?);
        write(&mut out)?;
        Ok(out.into_inner().map_err(|failure| failure.into_error())?)
    }

    pub fn holding(destination: &Path, content: &[u8]) -> Result<Self> {
        Self::filled(destination, |out| Ok(out.write_all(content)?))
    }

    /// Gives the file its name, in place of any file that has it.
    pub fn replace(self) -> Result<()> {
        self.persist(|temporary, destination| temporary.persist(destination))
    }

    /// As [`Self::replace`], under another name on the same file system.
    pub fn replace_at(self, destination: PathBuf) -> Result<()> {
        Self { destination, ..self }.replace()
    }

    /// Gives the file its name, unless another file has it.
    pub fn keep_new(self) -> Result<()> {
        self.persist(|temporary, destination| temporary.persist_noclobber(destination))
    }

    fn persist(self, rename: fn(NamedTempFile, &Path) -> Result<File, PersistError>) -> Result<()> {
        let context = || cannot_write(&self.destination);
        ensure!(!self.is_spoiled, context());
        self.temporary.as_file().sync_data().with_context(context)?;
        match rename(self.temporary, &self.destination).map_err(|failure| failure.error) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("another command wrote {} meanwhile; choose another --out", self.destination.display())
            }
            renamed => renamed.map(drop).with_context(context),
        }
    }
}

/// The first failure is reported, with the destination's name, and the file can then never get that name. Later writes
/// are passed over, since a zip writer that is dropped tries to finish and prints a complaint of its own.
impl Write for PendingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_spoiled {
            return self.seek(SeekFrom::Current(bytes.len() as i64)).map(|_| bytes.len());
        }
        self.temporary.as_file_mut().write(bytes).map_err(|error| {
            self.is_spoiled = error.kind() != ErrorKind::Interrupted;
            io::Error::new(error.kind(), format!("{}: {error}", cannot_write(&self.destination)))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for PendingFile {
    fn seek(&mut self, place: SeekFrom) -> io::Result<u64> {
        self.temporary.as_file_mut().seek(place)
    }
}

/// Whether a file is one that a killed command left half written.
pub fn is_pending(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PENDING.as_bytes()))
}

/// A pipe, a device or an inherited descriptor such as `/dev/stdout`, which a rename would destroy.
pub(super) fn is_stream(path: &Path) -> bool {
    let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|prefix| path.starts_with(prefix));
    is_descriptor || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Writes a whole file atomically, replacing an older one.
pub fn write_file(destination: &Path, content: &[u8]) -> Result<()> {
    if is_stream(destination) {
        let written = File::options().append(true).open(destination).and_then(|mut stream| stream.write_all(content));
        return unless_closed(written).with_context(|| cannot_write(destination));
    }
    PendingFile::holding(destination, content)?.replace()
}

/// Finds out before long work whether [`write_file`] will be refused. It leaves no trace.
pub fn ensure_writable(destination: &Path) -> Result<()> {
    if !is_stream(destination) {
        let nearest = destination.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(Path::new("."));
        PendingFile::create_in(nearest, destination)?;
    }
    Ok(())
}

/// Removes a file or a whole directory, if it exists. A symbolic link is not followed.
pub fn remove_path(path: &Path) -> Result<()> {
    match if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) } {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error).with_context(|| cannot_write(path)),
        _ => Ok(()),
    }
}

/// A folder that is removed when this is dropped.
pub fn scratch(prefix: &str) -> Result<TempDir> {
    let made = tempfile::Builder::new().prefix(prefix).tempdir();
    made.context("cannot make a temporary folder; set TMPDIR to a writable place with free space")
}

/// Holds a folder for this process. The system lets go of it however the process ends.
pub struct Lock(#[expect(dead_code, reason = "held for its lock")] File);

impl Lock {
    /// Makes the folder if need be. `output` is what the user knows it as.
    pub fn take(folder: &Path, output: &Path) -> Result<Self> {
        let folder = std::fs::create_dir_all(folder).and_then(|()| File::open(folder));
        let folder = folder.with_context(|| cannot_write(output))?;
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another command is writing {}; wait for it, or choose another --out", output.display())
            }
            // Some network file systems have no locks, which is no reason not to work.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(Self(folder)),
        }
    }
}

/// A reader that has seen enough, such as `head`, is no failure, and must not change the exit code.
fn unless_closed(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

pub fn print(text: &str) -> Result<()> {
    print_with(|out| out.write_all(text.as_bytes()))
}

/// For a result that is too long to be held as one text.
pub fn print_with(write: impl FnOnce(&mut StdoutLock) -> io::Result<()>) -> Result<()> {
    let mut out = io::stdout().lock();
    unless_closed(write(&mut out).and_then(|()| out.flush())).context("cannot print the result")
}

pub fn print_json(result: &impl serde::Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(result)? + "\n"))
}

/// The colours and the width of stdout.
pub fn terminal() -> Terminal {
    let width = console::Term::stdout().size_checked().map(|(_, columns)| WIDEST_LINE.min(columns.into()));
    Terminal { colour: console::colors_enabled(), width }
}

pub fn cannot_write(destination: &Path) -> String {
    format!("cannot write {}; choose a writable place with free space", destination.display())
}
