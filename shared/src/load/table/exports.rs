//! Tables whose columns are not simply named for their series.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::roles::Roles;
use super::sheet::{Column, Sheet};
use crate::load::names;
use crate::series::Precision;

pub enum Export {
    Plain,
    Monitor,
    /// One series downloaded from TensorBoard, which names the run and the tag in the file's name alone.
    TensorBoard {
        run: Option<String>,
        tag: Option<String>,
    },
    /// A chart of W&B's, with columns `<run> - <series>` and the bounds of its band.
    Chart,
}

impl Export {
    pub fn recognise(sheet: &Sheet, roles: &Roles, file: &str) -> Self {
        static DOWNLOAD: LazyLock<Regex> = LazyLock::new(|| names::pattern(r"^run[-_](.*?)-tag-(.+?)(?: ?\(\d+\))?$"));
        let headers = || roles.values.iter().map(|&index| &sheet.columns[index].name);
        let banded = || headers().any(|name| name.ends_with("__MIN")) || names::stem(file).starts_with("wandb");
        if roles.monitor {
            Self::Monitor
        } else if sheet.columns.iter().map(|column| &column.key).eq(["walltime", "step", "value"]) {
            let parts = DOWNLOAD.captures(names::stem(file));
            let part = |index| Some(parts.as_ref()?.get(index)?.as_str().to_owned());
            Self::TensorBoard { run: part(1).filter(|run| !matches!(run.as_str(), "" | ".")), tag: part(2) }
        } else if headers().all(|name| name.contains(" - ")) && banded() {
            Self::Chart
        } else {
            Self::Plain
        }
    }

    /// The column's run and series, unless it is to be left out.
    pub fn names<'a>(&'a self, column: &'a Column) -> Option<(Option<&'a str>, &'a str)> {
        match self {
            Self::Monitor if matches!(column.key.as_str(), "r" | "l") => Some((None, &column.key)),
            Self::Plain | Self::Monitor => Some((None, &column.name)),
            Self::TensorBoard { run, tag } => Some((run.as_deref(), tag.as_deref().unwrap_or(&column.name))),
            Self::Chart => {
                let (run, series) = column.name.rsplit_once(" - ")?;
                (!series.ends_with("__MIN") && !series.ends_with("__MAX")).then_some((Some(run), series))
            }
        }
    }

    pub fn precision(&self) -> Precision {
        if matches!(self, Self::TensorBoard { tag: Some(_), .. }) { Precision::Single } else { Precision::Double }
    }
}
