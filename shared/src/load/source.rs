//! Where bytes come from: the caller's files, and the members of zips among them.

use std::io::{self, BufReader, Cursor, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use zip::ZipArchive;
use zip::read::{ZipArchiveMetadata, ZipReadOptions};
use zip::result::ZipError;

use super::{Error, limits};

pub trait Stream: Read + Seek {}
impl<T: Read + Seek> Stream for T {}

/// A file that is read only when needed, perhaps more than once and from several threads.
pub trait Source: Sync {
    /// Relative, with `/` between folders, and beginning with the name of the folder that the user chose.
    fn name(&self) -> &str;

    fn open(&self) -> io::Result<Box<dyn Stream + '_>>;

    /// These stretches will be read next. A source whose every read is a round trip can fetch them in one.
    fn expect(&self, _stretches: &[Range<u64>]) {}

    /// The user did not choose this file. It lies beside one that they did, and counts only if it holds settings.
    fn is_neighbour(&self) -> bool {
        false
    }
}

/// A file held in memory.
#[derive(Clone, Debug)]
pub struct Bytes {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Source for Bytes {
    fn name(&self) -> &str {
        &self.name
    }

    fn open(&self) -> io::Result<Box<dyn Stream + '_>> {
        Ok(Box::new(Cursor::new(&self.bytes[..])))
    }
}

/// A source, or a member of one that is a zip.
#[derive(Clone)]
pub(crate) struct Entry<'a> {
    pub name: String,
    source: &'a dyn Source,
    member: Option<(Arc<Directory>, usize)>,
}

struct Directory {
    members: Arc<ZipArchiveMetadata>,
    /// How many more bytes may be unpacked. Zips within a zip share its allowance.
    allowance: Arc<AtomicU64>,
    /// Which members the allowance has paid for.
    paid: Vec<AtomicBool>,
}

impl Directory {
    fn pay(&self, index: usize, size: u64) -> Result<(), Error> {
        let pay = |left: u64| left.checked_sub(size);
        if self.paid[index].load(Ordering::Relaxed)
            || self.allowance.try_update(Ordering::Relaxed, Ordering::Relaxed, pay).is_ok()
        {
            self.paid[index].store(true, Ordering::Relaxed);
            return Ok(());
        }
        let unit = "times the size of its zip, when unpacked";
        Err(Error::limit(limits::UNPACKED_RATIO, unit, "if you trust the zip, unpack it and give the folder"))
    }
}

impl<'a> Entry<'a> {
    pub fn new(source: &'a dyn Source) -> Self {
        Self { name: source.name().into(), source, member: None }
    }

    pub fn is_neighbour(&self) -> bool {
        self.source.is_neighbour()
    }

    /// The source, unless this is a member of a zip, which cannot be read out of order.
    pub fn whole(&self) -> Option<&'a dyn Source> {
        self.member.is_none().then_some(self.source)
    }

    /// The CRC-32 in the zip's directory.
    pub fn crc(&self) -> Option<u32> {
        let (directory, index) = self.member.as_ref()?;
        Some(directory.members.entry(*index).ok()?.crc32())
    }

    /// Tells a zip that these members of it will be read next.
    pub fn expect(members: &[&Self]) {
        // A member's header repeats its name, and has extra fields whose length the directory does not give.
        let stretch = |entry: &&Self| {
            let (directory, index) = entry.member.as_ref()?;
            let member = directory.members.entry(*index).ok()?;
            let length = member.compressed_size().saturating_add(entry.name.len() as u64 + 256);
            Some(member.header_start()..member.header_start().saturating_add(length))
        };
        if let Some(first) = members.first() {
            first.source.expect(&members.iter().filter_map(stretch).collect::<Vec<_>>());
        }
    }

    /// Calls `read` with the content and its size.
    pub fn stream<T>(&self, read: impl FnOnce(&mut dyn Read, u64) -> Result<T, Error>) -> Result<T, Error> {
        let mut stream = self.source.open()?;
        let Some((directory, index)) = &self.member else {
            let size = stream.seek(SeekFrom::End(0))?;
            stream.rewind()?;
            // A log that grows meanwhile is read as far as it went.
            return read(&mut stream.take(size), size);
        };
        let member = directory.members.entry(*index)?;
        let size = member.size();
        directory.pay(*index, size)?;
        // The checksum is verified on reading past the end, hence the extra byte.
        read(&mut member.with_reader(&mut stream, ZipReadOptions::new())?.take(size.saturating_add(1)), size)
    }

    pub fn read(&self, limit: u64) -> Result<Vec<u8>, Error> {
        self.stream(|stream, size| {
            if size > limit {
                return Err(Error::limit(limit >> 20, "MiB for a file of its kind", "split it, or move it away"));
            }
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(size.try_into().unwrap_or(usize::MAX)).map_err(io::Error::other)?;
            stream.read_to_end(&mut bytes)?;
            if bytes.len() as u64 > size {
                return Err(Error::longer_than_listed());
            }
            Ok(bytes)
        })
    }

    /// The first `length` bytes, or all if there are fewer.
    pub fn head(&self, length: u64) -> Result<Vec<u8>, Error> {
        self.stream(|stream, _| {
            let mut bytes = Vec::new();
            stream.take(length).read_to_end(&mut bytes)?;
            Ok(bytes)
        })
    }
}

/// Fails once `left` bytes have been read. The zip crate holds a directory of any length before it tells the number.
struct Rationed<R> {
    stream: R,
    left: u64,
}

impl<R: Read> Read for Rationed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.left = self.left.checked_sub(count as u64).ok_or(ErrorKind::QuotaExceeded)?;
        Ok(count)
    }
}

impl<R: Seek> Seek for Rationed<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.stream.seek(to)
    }
}

/// The files of a zip. `origin` is the entry that it was read from. Nothing is unpacked yet.
pub(crate) fn unzip<'a>(source: &'a dyn Source, origin: &Entry) -> Result<Vec<Entry<'a>>, Error> {
    let mut stream = source.open()?;
    let size = stream.seek(SeekFrom::End(0))?;
    let members = match ZipArchive::new(BufReader::new(Rationed { stream, left: limits::ZIP_DIRECTORY_BYTES })) {
        Err(ZipError::Io(error)) if error.kind() == ErrorKind::QuotaExceeded => {
            let unit = "MiB for the list of files at a zip's end";
            return Err(Error::limit(
                limits::ZIP_DIRECTORY_BYTES >> 20,
                unit,
                "zip fewer, or copy it again if it is cut",
            ));
        }
        opened => opened?.metadata(),
    };
    if members.len() > limits::ZIP_ENTRIES {
        return Err(Error::limit(limits::ZIP_ENTRIES, "files in a zip", "zip the logs alone"));
    }
    let allowance = match &origin.member {
        Some((outer, _)) => outer.allowance.clone(),
        None => Arc::new(size.saturating_mul(limits::UNPACKED_RATIO).saturating_add(limits::UNPACKED_SLACK).into()),
    };
    let paid = (0..members.len()).map(|_| AtomicBool::new(false)).collect();
    let directory = Arc::new(Directory { members, allowance, paid });
    let mut entries = Vec::new();
    for index in 0..directory.members.len() {
        let member = directory.members.entry(index)?;
        if member.is_file() {
            // Names are labels and never paths on disk, but no label may look absolute or climb.
            let name = member.name()?;
            let parts: Vec<&str> = name.split(['/', '\\']).filter(|part| !matches!(*part, "" | "." | "..")).collect();
            if parts.len() > limits::PATH_PARTS || name.len() > limits::PATH_BYTES {
                let unit = format!("folders or {} bytes in a path", limits::PATH_BYTES);
                return Err(Error::limit(limits::PATH_PARTS, &unit, "zip the logs from a folder nearer to them"));
            }
            let member = Some((directory.clone(), index));
            entries.push(Entry { name: parts.join("/"), source, member });
        }
    }
    Ok(entries)
}
