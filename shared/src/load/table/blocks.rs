//! A file's text a block at a time, so that a table of gigabytes is never held whole.

use std::io::Read;

use crate::load::{Entry, Error, limits};

/// Small enough to stay in the processor's cache between being read and being parsed.
/// Fuzzed files are small, and must cross blocks too.
#[allow(unexpected_cfgs, reason = "scripts/fuzz.sh sets it")]
pub const BLOCK: usize = if cfg!(fuzzing) { 64 } else { 256 << 10 };

pub struct Block<'a> {
    /// It begins where a row does, and unless it is the last, may end inside one.
    pub bytes: &'a [u8],
    /// Where it lies in the file.
    pub offset: u64,
    pub is_last: bool,
}

/// `take` returns how many bytes it has used. The rest begin the next block.
pub fn read(entry: &Entry, mut take: impl FnMut(Block) -> Result<usize, Error>) -> Result<(), Error> {
    entry.stream(|stream, size| {
        if size > limits::LOG_BYTES {
            return Err(Error::limit(limits::LOG_BYTES >> 30, "GiB for a table", "split it"));
        }
        let (mut buffer, mut offset) = (Vec::new(), 0);
        loop {
            // Doubling, so that a long row is parsed again only a few times.
            let wanted = BLOCK.max(buffer.len());
            buffer.reserve_exact(wanted.min(size.try_into().unwrap_or(wanted)));
            let is_last = stream.take(wanted as u64).read_to_end(&mut buffer)? < wanted;
            if offset + buffer.len() as u64 > size {
                return Err(Error::longer_than_listed());
            }
            if offset == 0 && (buffer.starts_with(b"\xff\xfe") || buffer.starts_with(b"\xfe\xff")) {
                return Err(Error::Line { line: 1, fault: "the text is UTF-16; save it as UTF-8".into() });
            }
            let used = take(Block { bytes: &buffer, offset, is_last })?;
            if is_last {
                return Ok(());
            }
            buffer.drain(..used);
            offset += used as u64;
            if buffer.len() >= limits::ROW_BYTES {
                let unit = format!("MiB for the row at byte {offset}");
                return Err(Error::limit(limits::ROW_BYTES >> 20, &unit, "look for a quote that is never closed"));
            }
        }
    })
}
