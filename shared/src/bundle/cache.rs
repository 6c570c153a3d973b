//! `series.bin`: a run's series by column, so that loading is little more than a copy.
//!
//! It is a bincode header, then one bincode tuple a series. Columns are little-endian bytes that decoding borrows, so
//! nothing is allocated on the word of a length in the file.

use bincode::config::standard;
use bincode::error::EncodeError;

use super::CACHED;
use crate::load::{Context, Error, limits};
use crate::series::Series;

const MAGIC: &str = "lockstep series 1";

/// The CRC-32 of each of [`CACHED`] that the run has.
pub type Sources = [Option<u32>; CACHED.len()];
/// The magic, the sources and the number of series.
type Header<'a> = (&'a str, Sources, u64);
/// Name, steps, values and wall times. `None` stands for the column of the series before.
type Columns<'a> = (&'a str, Option<&'a [u8]>, &'a [u8], Option<&'a [u8]>);

pub fn encode(series: &[&Series], sources: Sources) -> Result<Vec<u8>, EncodeError> {
    fn bytes<T: Copy>(column: &[T], encode: fn(T) -> [u8; 8]) -> Vec<u8> {
        column.iter().map(|&item| encode(item)).collect::<Vec<_>>().into_flattened()
    }
    let header: Header = (MAGIC, sources, series.len() as u64);
    let mut file = bincode::encode_to_vec(header, standard())?;
    let mut before = &Series::default();
    for &series in series {
        let steps = (series.steps != before.steps).then(|| bytes(&series.steps, i64::to_le_bytes));
        let times = (series.wall_times != before.wall_times).then(|| bytes(&series.wall_times, f64::to_le_bytes));
        let values = bytes(&series.values, f64::to_le_bytes);
        let columns: Columns = (&series.name, steps.as_deref(), &values, times.as_deref());
        bincode::encode_into_std_write(columns, &mut file, standard())?;
        before = series;
    }
    Ok(file)
}

/// `None` if the cache is stale, of an unknown kind or unsound.
pub fn decode(file: &[u8], sources: Sources, context: &Context) -> Result<Option<Vec<Series>>, Error> {
    fn column<T>(bytes: &[u8], decode: impl Fn([u8; 8]) -> T) -> Vec<T> {
        bytes.as_chunks().0.iter().map(|&item| decode(item)).collect()
    }
    let Ok(((magic, cached, count), mut offset)) = bincode::borrow_decode_from_slice::<Header, _>(file, standard())
    else {
        return Ok(None);
    };
    if magic != MAGIC || cached != sources {
        return Ok(None);
    }
    limits::check_series(count.try_into().unwrap_or(usize::MAX))?;
    let (mut steps, mut times): (&[u8], &[u8]) = (&[], &[]);
    let mut all = Vec::new();
    for _ in 0..count {
        let Ok(((name, new_steps, values, new_times), size)) =
            bincode::borrow_decode_from_slice::<Columns, _>(&file[offset..], standard())
        else {
            return Ok(None);
        };
        offset += size;
        (steps, times) = (new_steps.unwrap_or(steps), new_times.unwrap_or(times));
        if !context.wants_series(name) {
            continue;
        }
        if steps.len() != values.len() || !(times.is_empty() || times.len() == values.len()) {
            return Ok(None);
        }
        context.spend_series(name.len())?;
        context.spend_points(values.len() / 8)?;
        let series = Series {
            steps: column(steps, i64::from_le_bytes).into(),
            values: column(values, f64::from_le_bytes),
            wall_times: column(times, f64::from_le_bytes).into(),
            ..Series::new(name)
        };
        if !series.steps.is_sorted() {
            return Ok(None);
        }
        all.push(series);
    }
    Ok(Some(all))
}
