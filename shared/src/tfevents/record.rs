//! The TFRecord framing: a 64-bit length, its checksum, the payload, its checksum.

use std::io::{self, ErrorKind, Read};

use crate::load::limits::RECORD_BYTES;

const HEADER: usize = 12;
const FOOTER: usize = 4;
/// Small enough to stay in the processor's cache between being read and being decoded.
const CHUNK: usize = 128 << 10;

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

pub fn append(file: &mut Vec<u8>, payload: &[u8]) {
    let length = (payload.len() as u64).to_le_bytes();
    for part in [&length[..], &checksum(&length), payload, &checksum(payload)] {
        file.extend_from_slice(part);
    }
}

/// Whether `bytes` begin with a record's header.
pub fn begins_record(bytes: &[u8]) -> bool {
    bytes.first_chunk::<HEADER>().is_some_and(|header| checksum(&header[..8]) == header[8..])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The file ends inside the record. Its writer may yet finish it.
    Cut,
    /// Bytes that are no record, up to the next one or the end.
    Header,
    Payload,
    /// Longer than [`RECORD_BYTES`].
    TooLong,
}

/// Reads records from a stream, and finds its way back to them after damage.
pub struct Records<R> {
    stream: R,
    buffer: Vec<u8>,
    /// The unread bytes are `buffer[start..end]`.
    start: usize,
    end: usize,
    /// The file offset of `buffer[0]`.
    base: u64,
    /// The checksum of each short length. Scalar records are short, so this halves the checksums to compute.
    length_checksums: [[u8; 4]; 256],
}

impl<R: Read> Records<R> {
    pub fn new(stream: R) -> Self {
        let length_checksums = std::array::from_fn(|length| checksum(&(length as u64).to_le_bytes()));
        Self { stream, buffer: vec![0; CHUNK], start: 0, end: 0, base: 0, length_checksums }
    }

    /// The offset at which the next record or fault begins.
    pub fn offset(&self) -> u64 {
        self.base + self.start as u64
    }

    /// The next payload whose checksums hold, or the fault in its place. `None` at the end of the file.
    #[inline]
    pub fn next(&mut self) -> io::Result<Option<Result<&[u8], Fault>>> {
        if !self.hold(HEADER)? {
            return Ok((self.start < self.end).then(|| Err(self.drop_rest())));
        }
        let Some(length) = self.length() else {
            self.skip_to_header()?;
            return Ok(Some(Err(Fault::Header)));
        };
        if length > RECORD_BYTES {
            self.start += HEADER;
            return Ok(Some(Err(Fault::TooLong)));
        }
        let size = HEADER + length as usize + FOOTER;
        if !self.hold(size)? {
            return self.skip_unfinished(size, Fault::Cut).map(|fault| Some(Err(fault)));
        }
        let (payload, footer) = (self.start + HEADER, self.start + size - FOOTER);
        if checksum(&self.buffer[payload..footer]) != self.buffer[footer..footer + FOOTER] {
            return self.skip_unfinished(size, Fault::Payload).map(|fault| Some(Err(fault)));
        }
        self.start += size;
        Ok(Some(Ok(&self.buffer[payload..footer])))
    }

    /// The length in the header at `start`, if its checksum holds.
    #[inline]
    fn length(&self) -> Option<u64> {
        let (bytes, rest) = self.buffer[self.start..self.end].split_first_chunk::<8>()?;
        let length = u64::from_le_bytes(*bytes);
        let want = if length < 256 { self.length_checksums[length as usize] } else { checksum(bytes) };
        (rest.first_chunk() == Some(&want)).then_some(length)
    }

    /// A writer that died inside a record may have been followed by another, whose records then begin within it.
    /// Only a short record is searched, since headers nested in long ones would be checksummed over and over.
    #[cold]
    fn skip_unfinished(&mut self, size: usize, fault: Fault) -> io::Result<Fault> {
        if size <= 4096 {
            self.skip_to_header()?;
        } else {
            self.start = self.end.min(self.start + size);
        }
        Ok(fault)
    }

    #[cold]
    fn skip_to_header(&mut self) -> io::Result<()> {
        loop {
            self.start += 1;
            if !self.hold(HEADER)? {
                self.drop_rest();
                return Ok(());
            }
            // The upper half of every allowed length is zero, which rules out most offsets with no checksum.
            if self.buffer[self.start + 4..self.start + 8] == [0; 4] && self.length().is_some() {
                return Ok(());
            }
        }
    }

    fn drop_rest(&mut self) -> Fault {
        self.start = self.end;
        Fault::Cut
    }

    /// Makes `size` unread bytes available, unless the file ends first.
    #[inline]
    fn hold(&mut self, size: usize) -> io::Result<bool> {
        if self.end - self.start >= size { Ok(true) } else { self.fill(size) }
    }

    #[cold]
    fn fill(&mut self, size: usize) -> io::Result<bool> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.base += self.start as u64;
        (self.start, self.end) = (0, self.end - self.start);
        while self.end < size {
            // The buffer grows as bytes arrive, never on a length's word alone.
            if self.end == self.buffer.len() {
                self.buffer.resize(size.min(2 * self.end), 0);
            }
            match self.stream.read(&mut self.buffer[self.end..]) {
                Ok(0) => return Ok(false),
                Ok(count) => self.end += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }
}
