//! `#[serde(with = "crate::numerics::packed")]` stores a vector of plain numbers as its bytes, which is exact and one copy.

use bytemuck::Pod;
use serde::de::Error;
use serde::{Deserializer, Serializer};

// Checkpoints, fingerprints and the worker protocol take numbers as they lie in memory.
const _: () = assert!(cfg!(target_endian = "little"));

pub fn serialize<T: Pod, S: Serializer>(values: &[T], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytemuck::cast_slice(values))
}

pub fn deserialize<'de, T: Pod, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let bytes: Vec<u8> = serde_bytes::deserialize(deserializer)?;
    let whole = bytes.len().is_multiple_of(size_of::<T>());
    whole.then(|| bytemuck::pod_collect_to_vec(&bytes)).ok_or_else(|| Error::custom("an array ends within a number"))
}
