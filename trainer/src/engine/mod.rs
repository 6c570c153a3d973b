//! The arithmetic behind a [`crate::model::Model`].

pub mod choice;
pub mod device;
pub mod fused;
pub mod handover;
#[cfg(test)]
pub mod tests;
// Outside tests only `trainer-torch` compiles it. In this library it would make `trainer` link libtorch too.
#[cfg(all(test, feature = "torch"))]
pub mod torch;
