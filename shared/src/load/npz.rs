//! `evaluations.npz`, which the `EvalCallback` of Stable-Baselines3 writes: a zip of NumPy arrays with one row for each
//! evaluation and one column for each episode.

use super::log::{Format, Log};
use super::{Context, Entry, Error, limits};
use crate::series::Series;

/// Each array, and the name under which `EvalCallback` logs its row means to TensorBoard.
const ARRAYS: [(&str, &str); 3] = [
    ("results.npy", "eval/mean_reward"),
    ("ep_lengths.npy", "eval/mean_ep_length"),
    ("successes.npy", "eval/success_rate"),
];

/// Reads the members of the zip named `file`.
pub fn read_evaluations(file: &str, members: &[Entry], context: &Context) -> Result<Log, Error> {
    let read_array = |name: &str| {
        let Some(member) = members.iter().find(|member| member.name == name) else { return Ok(None) };
        let bytes = member.read(limits::SETTINGS_BYTES)?;
        compute_row_means(&bytes).map(Some).ok_or_else(|| Error::Array(name.into()))
    };
    let steps = read_array("timesteps.npy")?.ok_or_else(|| Error::Array("timesteps.npy".into()))?;
    let mut series = Vec::new();
    for (array_name, series_name) in ARRAYS {
        let means = match read_array(array_name) {
            Ok(Some(means)) if means.len() == steps.len() => means,
            // `successes` is a pickled list where only some episodes report `is_success`.
            _ if array_name != ARRAYS[0].0 => continue,
            Ok(_) => return Err(Error::Array(array_name.into())),
            Err(error) => return Err(error),
        };
        context.spend_points(means.len())?;
        let mut curve = Series::from_points(series_name, steps.iter().map(|&step| step as i64).zip(means));
        curve.sort_by_step();
        series.extend((!curve.is_empty()).then_some(curve));
    }
    Ok(Log { file: file.into(), format: Format::Arrays, series, ..Log::default() })
}

/// The mean along all axes but the first of an `.npy` file. None unless it holds little-endian numbers in C order.
fn compute_row_means(file: &[u8]) -> Option<Vec<f64>> {
    let (&[major_version, _], rest) = file.strip_prefix(b"\x93NUMPY")?.split_first_chunk()?;
    let (length_bytes, rest) = rest.split_at_checked(if major_version == 1 { 2 } else { 4 })?;
    let header_length = length_bytes.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    let (header, data) = rest.split_at_checked(header_length)?;
    let header = str::from_utf8(header).ok().filter(|header| header.contains("'fortran_order': False"))?;
    let dtype = header.split_once("'descr': '")?.1.split_once('\'')?.0;
    let shape = header.split_once("'shape': (")?.1.split_once(')')?.0;
    let dimensions = shape.split(',').map(str::trim).filter(|size| !size.is_empty()).map(|size| size.parse().ok());
    let dimensions: Vec<usize> = dimensions.collect::<Option<_>>()?;
    let (&row_count, row_shape) = dimensions.split_first()?;
    let column_count = row_shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size))?;

    type Decoder = fn(&[u8]) -> Option<f64>;
    let (item_size, decode): (usize, Decoder) = match dtype {
        "<f8" => (8, |bytes| bytes.try_into().ok().map(f64::from_le_bytes)),
        "<f4" => (4, |bytes| bytes.try_into().ok().map(|bytes| f32::from_le_bytes(bytes).into())),
        "<i8" => (8, |bytes| bytes.try_into().ok().map(|bytes| i64::from_le_bytes(bytes) as f64)),
        "<i4" => (4, |bytes| bytes.try_into().ok().map(|bytes| i32::from_le_bytes(bytes).into())),
        "|b1" => (1, |bytes| bytes.first().map(|&flag| flag.into())),
        _ => return None,
    };
    let row_size = column_count.checked_mul(item_size).filter(|&size| size > 0)?;
    if row_size.checked_mul(row_count)? != data.len() {
        return None;
    }
    let compute_mean = |row: &[u8]| Some(row.chunks(item_size).map(decode).sum::<Option<f64>>()? / column_count as f64);
    data.chunks(row_size).map(compute_mean).collect()
}
