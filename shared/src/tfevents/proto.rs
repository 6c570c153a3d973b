//! The fields of TensorBoard's messages that Lockstep uses, under their numbers in `event.proto`, `summary.proto`,
//! `tensor.proto` and the hparams plugin's `plugin_data.proto`. Decoding skips the rest, such as graphs and images.

use std::collections::BTreeMap;

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};

use crate::run::Config;
use crate::series::Precision;

#[derive(Clone, PartialEq, Message)]
pub struct Event {
    #[prost(double, tag = "1")]
    pub wall_time: f64,
    #[prost(int64, tag = "2")]
    pub step: i64,
    #[prost(string, optional, tag = "3")]
    pub file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    pub summary: Option<Summary>,
}

/// An [`Event`] without its summary, whose values are decoded one at a time: two bytes of it can be a whole [`Value`].
#[derive(Clone, PartialEq, Message)]
pub struct Envelope {
    #[prost(double, tag = "1")]
    pub wall_time: f64,
    #[prost(int64, tag = "2")]
    pub step: i64,
    #[prost(message, optional, tag = "7")]
    pub session_log: Option<SessionLog>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SessionLog {
    #[prost(int32, tag = "1")]
    pub status: i32,
}

/// The [`SessionLog`] status with which a writer discards all points at or beyond the event's step.
pub const SESSION_START: i32 = 1;

impl Envelope {
    /// None unless the event and its summary are made of whole fields.
    pub fn open(event: &[u8]) -> Option<Self> {
        Self::decode(event).ok().filter(|_| fields(event, 5).all(|summary| <()>::decode(summary).is_ok()))
    }

    pub fn values(event: &[u8]) -> impl Iterator<Item = &[u8]> {
        fields(event, 5).flat_map(|summary| fields(summary, 1))
    }
}

/// The content of each length-delimited field with this number, up to the first fault.
fn fields(mut message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        while !message.is_empty() {
            let (found, wire_type) = decode_key(&mut message).ok()?;
            if (found, wire_type) == (number, WireType::LengthDelimited) {
                let length = prost::decode_length_delimiter(&mut message).ok()?;
                let content;
                (content, message) = message.split_at_checked(length)?;
                return Some(content);
            }
            skip_field(wire_type, found, &mut message, DecodeContext::default()).ok()?;
        }
        None
    })
}

#[derive(Clone, PartialEq, Message)]
pub struct Summary {
    #[prost(message, repeated, tag = "1")]
    pub values: Vec<Value>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Value {
    #[prost(bytes = "vec", tag = "1")]
    pub tag: Vec<u8>,
    #[prost(float, optional, tag = "2")]
    pub simple_value: Option<f32>,
    #[prost(message, optional, tag = "8")]
    pub tensor: Option<Tensor>,
    /// Writers may give it with a tag's first value only.
    #[prost(message, optional, tag = "9")]
    pub metadata: Option<Metadata>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Metadata {
    #[prost(message, optional, tag = "1")]
    pub plugin: Option<Plugin>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Plugin {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "vec", tag = "2")]
    pub content: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Tensor {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    /// Little-endian elements. When it is empty, they are in the list of their type.
    #[prost(bytes = "vec", tag = "4")]
    pub content: Vec<u8>,
    #[prost(float, repeated, tag = "5")]
    pub floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    pub doubles: Vec<f64>,
    #[prost(int32, repeated, tag = "7")]
    pub ints: Vec<i32>,
    #[prost(bytes = "vec", repeated, tag = "8")]
    pub strings: Vec<Vec<u8>>,
    #[prost(int64, repeated, tag = "10")]
    pub longs: Vec<i64>,
    #[prost(bool, repeated, tag = "11")]
    pub bools: Vec<bool>,
    /// The bit patterns of 16-bit floats.
    #[prost(int32, repeated, tag = "13")]
    pub halves: Vec<i32>,
    #[prost(uint32, repeated, tag = "16")]
    pub unsigned_ints: Vec<u32>,
    #[prost(uint64, repeated, tag = "17")]
    pub unsigned_longs: Vec<u64>,
}

pub const DT_FLOAT: i32 = 1;
pub const DT_DOUBLE: i32 = 2;
pub const DT_INT32: i32 = 3;
pub const DT_UINT8: i32 = 4;
pub const DT_INT16: i32 = 5;
pub const DT_INT8: i32 = 6;
pub const DT_STRING: i32 = 7;
pub const DT_INT64: i32 = 9;
pub const DT_BOOL: i32 = 10;
pub const DT_BFLOAT16: i32 = 14;
pub const DT_UINT16: i32 = 17;
pub const DT_HALF: i32 = 19;
pub const DT_UINT32: i32 = 22;
pub const DT_UINT64: i32 = 23;

impl Value {
    pub fn scalar(tag: &str, value: f32) -> Self {
        Self { tag: tag.into(), simple_value: Some(value), ..Self::default() }
    }

    /// TensorBoard shows it as Markdown.
    pub fn text(tag: &str, text: &str) -> Self {
        let tensor = Tensor { dtype: DT_STRING, strings: vec![text.into()], ..Tensor::default() };
        Self { tag: tag.into(), tensor: Some(tensor), metadata: Some(Metadata::of("text", &[])), ..Self::default() }
    }

    /// The start of a session of the hparams plugin. Runs with equal settings form a group, which it averages.
    pub fn hparams(settings: &Config) -> Self {
        let hparam = |value: &serde_json::Value| {
            let (number, flag) = (value.as_f64(), value.as_bool());
            Hparam { number, flag, text: (number.is_none() && flag.is_none()).then(|| crate::text::setting(value)) }
        };
        let values = settings.iter().map(|(key, value)| (key.clone(), hparam(value))).collect();
        let mut session = SessionStart { values, group_name: String::new() };
        let bytes = session.encode_to_vec();
        session.group_name = format!("{:08x}{:08x}", crc32fast::hash(&bytes), crc32c::crc32c(&bytes));
        let content = Hparams { session_start: Some(session) }.encode_to_vec();
        Self {
            tag: "_hparams_/session_start_info".into(),
            tensor: Some(Tensor { dtype: DT_FLOAT, floats: vec![0.0], ..Tensor::default() }),
            metadata: Some(Metadata::of("hparams", &content)),
            ..Self::default()
        }
    }
}

impl Metadata {
    pub fn of(plugin: &str, content: &[u8]) -> Self {
        Self { plugin: Some(Plugin { name: plugin.into(), content: content.into() }) }
    }
}

impl Tensor {
    /// The tensor's one number, if that is all it holds.
    pub fn number(&self) -> Option<(f64, Precision)> {
        fn only<T: Copy, const N: usize>(content: &[u8], list: &[T], decode: fn([u8; N]) -> T) -> Option<T> {
            match (content, list) {
                ([], [value]) => Some(*value),
                _ => content.try_into().ok().map(decode),
            }
        }
        let content = &self.content;
        let half_bits =
            || only(content, &self.halves, |bytes| u16::from_le_bytes(bytes).into()).map(|bits| bits as u16);
        let from_integer = |value: i32| (value.into(), Precision::Double);
        Some(match self.dtype {
            DT_FLOAT => (only(content, &self.floats, f32::from_le_bytes)?.into(), Precision::Single),
            DT_DOUBLE => (only(content, &self.doubles, f64::from_le_bytes)?, Precision::Double),
            DT_INT32 => (only(content, &self.ints, i32::from_le_bytes)?.into(), Precision::Double),
            DT_INT64 => (only(content, &self.longs, i64::from_le_bytes)? as f64, Precision::Double),
            DT_HALF => (decode_half(half_bits()?), Precision::Single),
            DT_BFLOAT16 => (f32::from_bits(u32::from(half_bits()?) << 16).into(), Precision::Single),
            DT_BOOL => from_integer(only(content, &self.bools, |[byte]| byte != 0)?.into()),
            DT_INT8 => from_integer(only(content, &self.ints, |bytes| i8::from_le_bytes(bytes).into())?),
            DT_UINT8 => from_integer(only(content, &self.ints, |[byte]| byte.into())?),
            DT_INT16 => from_integer(only(content, &self.ints, |bytes| i16::from_le_bytes(bytes).into())?),
            DT_UINT16 => from_integer(only(content, &self.ints, |bytes| u16::from_le_bytes(bytes).into())?),
            DT_UINT32 => (only(content, &self.unsigned_ints, u32::from_le_bytes)?.into(), Precision::Double),
            DT_UINT64 => (only(content, &self.unsigned_longs, u64::from_le_bytes)? as f64, Precision::Double),
            _ => return None,
        })
    }
}

/// IEEE 754 binary16: a sign bit, 5 exponent bits with a bias of 15, and 10 fraction bits.
fn decode_half(bits: u16) -> f64 {
    let fraction = f64::from(bits & 0x3ff);
    let magnitude = match i32::from(bits >> 10 & 0x1f) {
        0 => libm::ldexp(fraction, -24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        exponent => libm::ldexp(1024.0 + fraction, exponent - 25),
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}

/// The content of the hparams plugin's metadata.
#[derive(Clone, PartialEq, Message)]
pub struct Hparams {
    #[prost(message, optional, tag = "3")]
    pub session_start: Option<SessionStart>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SessionStart {
    #[prost(btree_map = "string, message", tag = "1")]
    pub values: BTreeMap<String, Hparam>,
    #[prost(string, tag = "4")]
    pub group_name: String,
}

/// `google.protobuf.Value`, which has at most one of its fields.
#[derive(Clone, PartialEq, Message)]
pub struct Hparam {
    #[prost(double, optional, tag = "2")]
    pub number: Option<f64>,
    #[prost(string, optional, tag = "3")]
    pub text: Option<String>,
    #[prost(bool, optional, tag = "4")]
    pub flag: Option<bool>,
}
