//! A borrowing decoder for events that hold nothing but 32-bit scalars, which is nearly all of them.
//!
//! It knows the bytes that protobuf writers give such events (fields in order of number, each once) and declines
//! anything else, which prost then decodes.

/// An event whose values are yet to be decoded.
pub struct ScalarEvent<'a> {
    pub wall_time: f64,
    pub step: i64,
    /// Each is a [`Scalar`]: [`decode`] has checked all but the first, which it kept.
    first: Scalar<'a>,
    rest: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct Scalar<'a> {
    pub tag: &'a [u8],
    pub value: f32,
}

/// Field 9 of a value, `metadata { plugin_data { plugin_name: "scalars" } }`, which TensorFlow 2 puts on every scalar.
const SCALARS_METADATA: &[u8] = b"\x4a\x0b\x0a\x09\x0a\x07scalars";
/// A tensor's `dtype: DT_FLOAT`, and the `tensor_shape {}` that TensorFlow adds and PyTorch does not.
const FLOAT: &[u8] = b"\x08\x01";
const NO_SHAPE: &[u8] = b"\x12\x00";

#[inline(always)]
pub fn decode(bytes: &[u8]) -> Option<ScalarEvent<'_>> {
    let (wall_time, mut bytes) = bytes.strip_prefix(&[0x09])?.split_first_chunk()?;
    let mut step = 0;
    if let Some(rest) = bytes.strip_prefix(&[0x10]) {
        (step, bytes) = varint(rest)?;
    }
    let (summary, []) = field(0x2a, bytes)? else { return None };
    let (first, rest) = scalar(summary)?;
    let mut unchecked = rest;
    while !unchecked.is_empty() {
        unchecked = scalar(unchecked)?.1;
    }
    Some(ScalarEvent { wall_time: f64::from_le_bytes(*wall_time), step: step as i64, first, rest })
}

impl<'a> ScalarEvent<'a> {
    #[inline(always)]
    pub fn scalars(&self) -> impl Iterator<Item = Scalar<'a>> {
        std::iter::successors(Some((self.first, self.rest)), |(_, rest)| scalar(rest)).map(|(scalar, _)| scalar)
    }
}

/// The summary's next value, and the bytes after it.
#[inline(always)]
fn scalar(summary: &[u8]) -> Option<(Scalar<'_>, &[u8])> {
    let (value, rest) = field(0x0a, summary)?;
    let (tag, value) = field(0x0a, value)?;
    let number = match value {
        [0x15, number @ ..] => number,
        _ => {
            let (tensor, SCALARS_METADATA) = field(0x42, value)? else { return None };
            let tensor = tensor.strip_prefix(FLOAT)?;
            // `tensor_content` and a packed `float_val` hold one float in the same bytes.
            let [0x22 | 0x2a, 4, number @ ..] = tensor.strip_prefix(NO_SHAPE).unwrap_or(tensor) else { return None };
            number
        }
    };
    Some((Scalar { tag, value: f32::from_le_bytes(number.try_into().ok()?) }, rest))
}

/// The content of the length-delimited field with this key, and the bytes after it.
#[inline]
fn field(key: u8, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, bytes) = varint(bytes.strip_prefix(&[key])?)?;
    bytes.split_at_checked(length.try_into().ok()?)
}

/// Declines the ten bytes of a negative number.
#[inline]
fn varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().enumerate().take(9) {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, &bytes[index + 1..]));
        }
    }
    None
}
