//! Numbers whose bits are the same on every machine: functions, random streams, and their stored form.

pub mod maths;
pub mod packed;
pub mod random;
pub mod rows;
pub mod sums;
