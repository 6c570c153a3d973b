//! The machine around the command: files, the terminal, signals, other programs and git.

pub mod aside;
pub mod git;
pub mod group;
pub mod input;
pub mod interrupt;
pub mod memory;
pub mod message;
pub mod output;
pub mod overwrite;
pub mod privacy;
pub mod process;
pub mod project_files;
pub mod python;
pub mod secrets;
