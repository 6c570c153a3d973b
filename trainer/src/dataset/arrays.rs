//! NumPy's `.npz`: a zip of arrays. Whatever their type in the file, they are 32-bit floats here. Nothing is unpickled.

use std::io::{BufReader, BufWriter, Cursor, Read, Seek, Write};

use anyhow::{Context, Result, bail, ensure};
use npyz::{AutoSerialize, NpyFile, Order, WriteOptions, WriterBuilder};
use zip::read::ZipFile;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::{MOST_NUMBERS, memory};

/// A plain array's header is some 120 bytes with one pair each of braces and brackets. The parser recurses.
const LONGEST_HEADER: usize = 1024;
const MOST_BRACKETS: usize = 2;

pub struct Array {
    pub shape: Vec<usize>,
    /// With the last index running fastest.
    pub values: Vec<f32>,
}

impl Array {
    pub fn rows(&self) -> usize {
        self.shape.first().copied().unwrap_or(0)
    }

    /// Axis `i` of the result is axis `axes[i]` of this.
    fn permuted(&self, axes: &[usize]) -> Self {
        let shape: Vec<usize> = axes.iter().map(|&axis| self.shape[axis]).collect();
        let strides: Vec<usize> = axes.iter().map(|&axis| self.shape[axis + 1..].iter().product()).collect();
        let source = |place: usize| {
            let take_axis = |(rest, at), (length, stride)| (rest / length, at + rest % length * stride);
            shape.iter().copied().zip(strides.iter().copied()).rev().fold((place, 0), take_axis).1
        };
        Self { values: (0..self.values.len()).map(|place| self.values[source(place)]).collect(), shape }
    }
}

pub struct Reader<R>(ZipArchive<R>);

impl<R: Read + Seek> Reader<R> {
    pub fn open(file: R) -> Result<Self> {
        Ok(Self(ZipArchive::new(file).context("it is no .npz file; write one with numpy.savez")?))
    }

    pub fn has_array(&self, name: &str) -> bool {
        self.0.index_for_name(&format!("{name}.npy")).is_some()
    }

    /// The first array that has one of these names.
    pub fn array(&mut self, names: &[&str]) -> Result<Option<Array>> {
        let found = names.iter().find_map(|name| Some((name, self.0.index_for_name(&format!("{name}.npy"))?)));
        found.map(|(name, index)| read(self.0.by_index(index)?).with_context(|| format!("`{name}`"))).transpose()
    }
}

fn read(mut entry: ZipFile<impl Read>) -> Result<Array> {
    const PLAIN: &str = "it is no plain array of numbers; convert it with numpy.asarray(..., dtype=\"float32\")";
    let (size, mut start) = (entry.size(), Vec::new());
    (&mut entry).take(LONGEST_HEADER as u64).read_to_end(&mut start)?;
    let header = match start.get(6..10) {
        Some(&[1, _, low, high]) => start[10..].get(..u16::from_le_bytes([low, high]).into()),
        _ => None,
    };
    let count = header.and_then(claimed_count).context(PLAIN)?;
    ensure!(count <= MOST_NUMBERS as u64, "it has more than the limit of {MOST_NUMBERS} numbers");
    let mut file = NpyFile::new(BufReader::new(start.chain(entry))).context(PLAIN)?;
    let (mut shape, order): (Vec<usize>, _) =
        (file.shape().iter().map(|&length| length as usize).collect(), file.order());

    let count = if shape.contains(&0) { 0 } else { count as usize };
    // A number takes a byte or more, so that a short file cannot claim much.
    ensure!(count as u64 <= size, "it is cut short or damaged: {size} bytes cannot hold its {count} numbers");
    let copy_count = if order == Order::C { 1 } else { 2 };
    memory::ensure_available(copy_count * count * size_of::<f32>(), &format!("its {count} numbers"))?;
    let mut values = Vec::with_capacity(count);
    let read: std::io::Result<()> = 'typed: {
        macro_rules! convert {
            ($($kind:ty => $to_float:expr),*) => {$(
                file = match file.try_data::<$kind>() {
                    Ok(mut all) => break 'typed all.try_for_each(|it| it.map($to_float).map(|it| values.push(it))),
                    Err(file) => file,
                };
            )*};
        }
        convert!(f32 => f32::from, f64 => |x| x as f32, bool => f32::from, u8 => f32::from, i8 => f32::from);
        convert!(u16 => f32::from, i16 => f32::from, u32 => |x| x as f32, i32 => |x| x as f32);
        convert!(u64 => |x| x as f32, i64 => |x| x as f32);
        bail!("{PLAIN} (its type is {})", file.dtype().descr());
    };
    read.context("it is cut short or damaged")?;
    if order == Order::C {
        return Ok(Array { shape, values });
    }
    shape.reverse();
    let axes: Vec<usize> = (0..shape.len()).rev().collect();
    Ok(Array { shape, values }.permuted(&axes))
}

/// The product of the lengths in a plain header that are not zero. npyz multiplies them with no check.
fn claimed_count(header: &[u8]) -> Option<u64> {
    let brackets = header.iter().filter(|byte| b"([{".contains(byte)).count();
    let (_, shape) = str::from_utf8(header).ok().filter(|_| brackets <= MOST_BRACKETS)?.split_once('(')?;
    let mut lengths = shape.split_once(')')?.0.split(',').map(str::trim).filter(|length| !length.is_empty());
    lengths.try_fold(1u64, |count, length| Some(count.saturating_mul(length.parse::<u64>().ok()?.max(1))))
}

pub struct Writer(ZipWriter<Cursor<Vec<u8>>>);

impl Writer {
    pub fn new() -> Self {
        Self(ZipWriter::new(Cursor::default()))
    }

    pub fn add<T: AutoSerialize>(
        &mut self,
        name: &str,
        shape: &[usize],
        values: impl Iterator<Item = T>,
    ) -> Result<()> {
        let large = shape.iter().product::<usize>() * size_of::<T>() > i32::MAX as usize;
        self.0.start_file(
            format!("{name}.npy"),
            SimpleFileOptions::default().compression_level(Some(1)).large_file(large),
        )?;
        let shape: Vec<u64> = shape.iter().map(|&length| length as u64).collect();
        let mut entry = BufWriter::new(&mut self.0);
        let mut array = WriteOptions::new().default_dtype().shape(&shape).writer(&mut entry).begin_nd()?;
        array.extend(values)?;
        array.finish()?;
        Ok(entry.flush()?)
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Ok(self.0.finish()?.into_inner())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shape_is_counted_before_it_is_trusted() {
        let count = |shape: &str| claimed_count(format!("{{'descr': '<f4', 'shape': {shape}, }}").as_bytes());
        assert_eq!(["()", "(7,)", "(0, 3, 5)"].map(count), [1, 7, 15].map(Some));
        assert_eq!(count("(4294967296, 4294967296)"), Some(u64::MAX));
        assert_eq!(["(0xff,)", "(-1,)", "[7]", "((7,),)"].map(count), [None; 4]);
    }
}
