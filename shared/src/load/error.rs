//! Why a file could not be read. Messages leave out the file's name, which [`super::Problem`] adds.

use std::fmt::Display;

use crate::bundle::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error("is not a readable zip ({0}); if it is still being written or copied, wait for that to end")]
    Zip(String),
    #[error("is not a bundle: it has no manifest.json of Lockstep's")]
    NotABundle,
    #[error(
        "is a bundle of format {format}, written by Lockstep {version}, and this version reads formats up to \
         {FORMAT}; upgrade Lockstep"
    )]
    NewerFormat { format: u64, version: String },
    #[error("is a bundle whose {file} cannot be read ({cause}); copy or train it again")]
    Bundle { file: String, cause: String },
    #[error("is past the limit of {limit}; {remedy}")]
    Limit { limit: String, remedy: &'static str },
    #[error("has no column that is known to count steps; name one with --x ({columns})")]
    NoStepColumn { columns: String, metrics: Vec<String> },
    #[error("has no column `{name}`, which --x names ({columns})")]
    NoSuchColumn { name: String, columns: String, metrics: Vec<String> },
    #[error("has rows of numbers but no header; add a first line that names the columns")]
    NoHeader,
    #[error("has no array `{0}` with one row of numbers for each evaluation; copy the file again")]
    Array(String),
    #[error("is not a log: {0}")]
    NotALog(&'static str),
    #[error("line {line}: {fault}")]
    Line { line: u64, fault: String },
    #[error("cannot be read as a config: {0}")]
    Config(String),
}

impl Error {
    pub(crate) fn in_bundle(file: &str, cause: impl Display) -> Self {
        Self::Bundle { file: file.into(), cause: cause.to_string() }
    }

    pub(crate) fn longer_than_listed() -> Self {
        std::io::Error::other("it is longer than the zip's directory says").into()
    }

    pub(crate) fn limit(amount: impl Display, unit: &str, remedy: &'static str) -> Self {
        Self::Limit { limit: format!("{amount} {unit}"), remedy }
    }
}

impl From<zip::result::ZipError> for Error {
    fn from(error: zip::result::ZipError) -> Self {
        Self::Zip(error.to_string())
    }
}
