//! Loaded runs as one file, for handing them from `trainer` to the viewer that it embeds or serves.
//!
//! It is no archive format: only the viewer that it is written beside need read it. Inside its gzip are blocks, each
//! after its length: JSON of all but the points, then the columns of each list of series, as in a bundle's cache.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::bundle::cache;
use crate::compare::Options;
use crate::experiment::Leaderboard;
use crate::figure::Side;
use crate::load::{self, Context, Problem};
use crate::run::Run;
use crate::series::Series;

/// Half of what a browser gives the viewer in all.
const MOST_BYTES: u64 = 2 << 30;

/// A baseline, then the candidates that are held against it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Study<'a> {
    pub name: String,
    pub groups: Vec<Group<'a>>,
    pub options: Options,
    /// What a reader should know beside the verdict.
    pub remarks: Vec<String>,
    /// The last output of a run that is at fault.
    pub output: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Group<'a> {
    pub name: String,
    pub runs: Cow<'a, [Run]>,
    pub errors: Vec<Problem>,
    pub skipped: Vec<Problem>,
}

impl<'a> Group<'a> {
    pub fn new(name: String, runs: impl Into<Cow<'a, [Run]>>) -> Self {
        Self { name, runs: runs.into(), ..Self::default() }
    }
}

impl<'a> Study<'a> {
    pub fn new(groups: Vec<Group<'a>>, options: Options) -> Self {
        Self { groups, options, ..Self::default() }
    }

    /// Where experiments face runs that are none, each is represented by its champion. None if there is no need.
    pub fn with_champions(&self) -> Option<Study<'static>> {
        let boards: Vec<_> = self.groups.iter().map(|group| Leaderboard::of(&group.runs)).collect();
        let is_plain = |(group, board): (&Group, &Option<_>)| board.is_none() && !group.runs.is_empty();
        let represent = |(group, board): (&Group, &Option<Leaderboard>)| {
            let (name, runs) = match board.as_ref().map(Leaderboard::champion) {
                Some(champion) => (format!("{}, {}", group.name, champion.trial.name), champion.runs),
                None => (group.name.clone(), &group.runs[..]),
            };
            Group { name, runs: runs.to_vec().into(), errors: group.errors.clone(), skipped: group.skipped.clone() }
        };
        (boards.iter().any(Option::is_some) && self.groups.iter().zip(&boards).any(is_plain))
            .then(|| Study::new(self.groups.iter().zip(&boards).map(represent).collect(), self.options.clone()))
    }

    /// The groups at these indices, of which the first is the baseline.
    pub fn sides(&self, order: impl IntoIterator<Item = usize>) -> Vec<Side<'_>> {
        let side = |index: usize| {
            let renamed = if index == 0 { &self.options.map[..] } else { &[] };
            self.groups.get(index).map(|group| Side { name: &group.name, runs: &group.runs, renamed })
        };
        order.into_iter().filter_map(side).collect()
    }
}

/// Whether the file will be kept, or only cross the loopback interface.
#[derive(Clone, Copy)]
pub enum Packing {
    Small,
    Quick,
}

pub fn write(studies: &[Study], packing: Packing) -> io::Result<Vec<u8>> {
    let level = match packing {
        Packing::Small => Compression::new(2),
        Packing::Quick => Compression::none(),
    };
    let mut columns = Vec::new();
    let mut outline = |run: &Run| {
        let mut run = run.clone();
        for all in run.all_series_mut() {
            columns.push(cache::encode(&Vec::from_iter(&*all), Default::default()));
            for series in all {
                *series = series.select(0..0);
            }
        }
        run
    };
    let mut outlines = Vec::new();
    for Study { name, groups, options, remarks, output } in studies {
        let groups = groups.iter().map(|Group { name, runs, errors, skipped }| {
            let runs = runs.iter().map(&mut outline).collect();
            Group { name: name.clone(), runs, errors: errors.clone(), skipped: skipped.clone() }
        });
        let study = Study::new(groups.collect(), options.clone());
        outlines.push(Study { name: name.clone(), remarks: remarks.clone(), output: output.clone(), ..study });
    }
    let mut file = GzEncoder::new(Vec::new(), level);
    for block in [Ok(serde_json::to_vec(&outlines)?)].into_iter().chain(columns) {
        let block = block.map_err(io::Error::other)?;
        file.write_all(&(block.len() as u64).to_le_bytes())?;
        file.write_all(&block)?;
    }
    file.finish()
}

pub fn read(file: impl Read) -> io::Result<Vec<Study<'static>>> {
    let (mut file, mut block) = (GzDecoder::new(file).take(MOST_BYTES), Vec::new());
    read_block(&mut file, &mut block)?;
    let mut studies: Vec<Study> = serde_json::from_slice(&block)?;
    for group in studies.iter_mut().flat_map(|study| &mut study.groups) {
        let options = load::Options::default();
        let context = Context::new(&options, &|_, _| {});
        for all in group.runs.to_mut().iter_mut().flat_map(Run::all_series_mut) {
            read_block(&mut file, &mut block)?;
            let points = cache::decode(&block, Default::default(), &context).map_err(io::Error::other)?;
            let points = points.filter(|points| points.len() == all.len()).ok_or(io::ErrorKind::InvalidData)?;
            for (series, points) in all.iter_mut().zip(points) {
                let Series { precision, timing, uncertain_step, .. } = *series;
                *series = Series { precision, timing, uncertain_step, ..points };
            }
        }
    }
    // The checksum is verified on reading past the end.
    file.read(&mut [0]).map(|_| studies)
}

fn read_block(file: &mut impl Read, block: &mut Vec<u8>) -> io::Result<()> {
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    block.clear();
    file.take(u64::from_le_bytes(length)).read_to_end(block).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::Status;

    #[test]
    fn runs_come_back_to_the_bit_and_a_cut_file_is_an_error() {
        let values = [f64::NAN, -0.0, f64::INFINITY, 0.1 + 0.2];
        let run = Run {
            series: vec![Series::from_points("loss", (0..).zip(values))],
            config: [("layers".to_owned(), serde_json::json!([64, 0.5, "tanh", null]))].into(),
            status: Status::Failed { reason: "it crashed".into() },
            ..Run::default()
        };
        let study = Study { groups: vec![Group::new("logs".into(), vec![run.clone()])], ..Study::default() };
        let file = write(&[study], Packing::Small).unwrap();

        let group = &read(&file[..]).unwrap()[0].groups[0];
        assert_eq!(
            (group.name.as_str(), &group.runs[0].config, &group.runs[0].status),
            ("logs", &run.config, &run.status)
        );
        let bits = |values: &[f64]| values.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
        assert_eq!(bits(&group.runs[0].series[0].values), bits(&values));
        assert!(read(&file[..file.len() / 2]).is_err());
    }
}
