//! Episodes as D4RL lays them out: arrays with a row for each step.
//!
//! That layout has no row for an episode's last observation. It comes from `next_observations`, or from
//! `final_observations`, which we write and which has a row for each episode. Without either, the last step of an
//! episode that was cut has no known outcome, and is left out.

use std::io::{Read, Seek};

use anyhow::{Context, Result, bail, ensure};

use super::Episode;
use super::arrays::{Array, Reader, Writer};
use super::boundaries::{EndFlags, Transitions};
use crate::env::{ActionSpace, Ending, Image, Spaces};

/// Distances beyond an action's bounds, as fractions of its range. Up to the first, clipping corrects rounding. Up to
/// the second, it is what the environment did to unclipped exploration noise. Beyond that, the scale is wrong.
const ROUNDING_TOLERANCE: f64 = 0.01;
const MAX_ACTION_EXCESS: f64 = 0.5;

/// Whether an array of images with rows of `row_shape` has its channels last. A shape that fits both orders, or
/// neither, is in the environment's own order.
fn is_channels_last(row_shape: &[usize], image: Image, spaces: &Spaces) -> bool {
    let Image { channels, height, width, .. } = image;
    match (row_shape == [channels, height, width], row_shape == [height, width, channels]) {
        (true, false) => false,
        (false, true) => true,
        _ => spaces.native.is_channels_last,
    }
}

/// Transposes each consecutive `row_count` by `column_count` matrix of `values`.
fn transpose_matrices(values: &mut [f32], row_count: usize, column_count: usize) {
    let mut original = vec![0.0; row_count * column_count];
    for matrix in values.chunks_exact_mut(original.len()) {
        original.copy_from_slice(matrix);
        for (index, value) in matrix.iter_mut().enumerate() {
            *value = original[index % row_count * column_count + index / row_count];
        }
    }
}

pub fn encode(episodes: &[Episode], spaces: &Spaces) -> Result<Vec<u8>> {
    let (steps, width) = (episodes.iter().map(|episode| episode.rewards.len()).sum(), spaces.frame());
    let mut writer = Writer::new();
    let frame_shape = spaces.image.map_or(vec![width], |image| vec![image.channels, image.height, image.width]);
    for (name, rows, last) in [("observations", steps, false), ("final_observations", episodes.len(), true)] {
        let parts = episodes.iter().map(|episode| episode.frames.split_at(episode.frames.len() - width));
        let values = parts.flat_map(|(acted_on, ended_in)| {
            let mut frames = if last { ended_in } else { acted_on }.to_vec();
            if let Some(image) = spaces.image.filter(|&image| is_channels_last(&frame_shape, image, spaces)) {
                transpose_matrices(&mut frames, image.channels, image.height * image.width);
            }
            frames
        });
        let shape = [&[rows], &frame_shape[..]].concat();
        match spaces.has_bytes() {
            true => writer.add(name, &shape, values.map(|value| value as u8))?,
            false => writer.add(name, &shape, values)?,
        }
    }
    let actions = episodes.iter().flat_map(|episode| &episode.actions).copied();
    match &spaces.actions {
        ActionSpace::Discrete(_) => {
            writer.add(
                "actions",
                &[steps],
                actions.map(|index| spaces.native.first_action.saturating_add(index as i64)),
            )?;
        }
        ActionSpace::Continuous(bounds) => writer.add("actions", &[steps, bounds.len()], actions)?,
    }
    writer.add("rewards", &[steps], episodes.iter().flat_map(|episode| &episode.rewards).copied())?;
    for (name, kind) in [("terminals", Ending::Terminated), ("timeouts", Ending::Truncated)] {
        let endings =
            episodes.iter().flat_map(|episode| (0..episode.rewards.len()).map(|step| episode.ending_after(step)));
        writer.add(name, &[steps], endings.map(|ending| ending == kind))?;
    }
    writer.finish()
}

/// The arrays of one file, checked against an environment.
struct Columns<'a, R> {
    reader: Reader<R>,
    spaces: &'a Spaces,
}

impl<R: Read + Seek> Columns<'_, R> {
    /// An array whose rows have `width` finite numbers.
    fn read(&mut self, names: &[&str], rows: Option<usize>, width: usize) -> Result<Option<Array>> {
        let Some(mut array) = self.reader.array(names)? else { return Ok(None) };
        let (name, rows) = (names[0], rows.unwrap_or(array.rows()));
        ensure!(
            array.rows() == rows && array.values.len() == rows * width,
            "`{name}` has shape {:?}, but {rows} rows of {width} are needed; check that the data is from this environment",
            array.shape
        );
        if let Some(at) = array.values.iter().position(|value| !value.is_finite()) {
            bail!("`{name}` is {} in row {}; leave that episode out", array.values[at], at / width);
        }
        if let Some(image) = self.spaces.image.filter(|_| name.ends_with("observations")) {
            let is_byte = |&value: &f32| value == f32::from(value as u8);
            ensure!(
                !image.bytes || array.values.iter().all(is_byte),
                "`{name}` must be pixels from 0 to 255, as the environment's are"
            );
            if is_channels_last(array.shape.get(1..).unwrap_or_default(), image, self.spaces) {
                transpose_matrices(&mut array.values, image.height * image.width, image.channels);
            }
        }
        Ok(Some(array))
    }

    fn read_optional(&mut self, names: &[&str], rows: usize, width: usize) -> Result<Option<Vec<f32>>> {
        Ok(self.read(names, Some(rows), width)?.map(|array| array.values))
    }

    fn need(&mut self, names: &[&str], rows: Option<usize>, width: usize) -> Result<Vec<f32>> {
        let missing =
            || format!("it has no array `{}`; it needs observations, actions, rewards and terminals", names[0]);
        Ok(self.read(names, rows, width)?.with_context(missing)?.values)
    }
}

/// Converts the environment's discrete actions, from `first_action` on, to indices below `choice_count`.
fn convert_discrete_actions(
    actions: &mut [f32],
    choice_count: usize,
    first_action: i64,
    may_be_indices: bool,
) -> Result<()> {
    let find_invalid_row = |first: i64| {
        let is_valid = |index: f64| index.fract() == 0.0 && (0.0..choice_count as f64).contains(&index);
        actions.iter().position(|&action| !is_valid(f64::from(action) - first as f64))
    };
    match find_invalid_row(first_action) {
        None => actions.iter_mut().for_each(|action| *action = (f64::from(*action) - first_action as f64) as f32),
        Some(_) if may_be_indices && find_invalid_row(0).is_none() => {}
        Some(row) => {
            let last_action = first_action.saturating_add(choice_count as i64 - 1);
            bail!("`actions` is {} in row {row}; use whole numbers from {first_action} to {last_action}", actions[row])
        }
    }
    Ok(())
}

/// Fails if an action is far outside `bounds`. Returns a warning if any is outside by more than rounding.
fn check_action_bounds(actions: &[f32], bounds: &[(f32, f32)]) -> Result<Option<String>> {
    let mut warning = None;
    for (index, (&action, &(low, high))) in actions.iter().zip(bounds.iter().cycle()).enumerate() {
        let excess = (f64::from(action) - f64::from(action.clamp(low, high))).abs();
        let range = f64::from(high) - f64::from(low);
        let describe =
            || format!("`actions` is {action} in row {}, outside the bounds {low} to {high}", index / bounds.len());
        ensure!(
            excess <= MAX_ACTION_EXCESS * range,
            "{}; rescale the actions to the environment's bounds, or clip them with numpy.clip if it did",
            describe()
        );
        if excess > ROUNDING_TOLERANCE * range && warning.is_none() {
            warning = Some(format!("{}; such actions are clipped", describe()));
        }
    }
    Ok(warning)
}

/// Appends the episodes of an `.npz` file to `episodes`, and returns warnings about what it had to correct.
pub fn decode(file: impl Read + Seek, spaces: &Spaces, episodes: &mut Vec<Episode>) -> Result<Vec<String>> {
    let mut columns = Columns { reader: Reader::open(file)?, spaces };
    let (frame_size, action_size) = (spaces.frame(), spaces.actions.width());
    let observations = columns.need(&["observations"], None, frame_size)?;
    let step_count = observations.len() / frame_size;
    let mut actions = columns.need(&["actions"], Some(step_count), action_size)?;
    let rewards = columns.need(&["rewards"], Some(step_count), 1)?;
    let flags = EndFlags {
        terminals: columns.need(&["terminals", "terminations", "dones"], Some(step_count), 1)?,
        includes_timeouts: !["terminals", "terminations"].iter().any(|name| columns.reader.has_array(name)),
        timeouts: columns.read_optional(&["timeouts", "truncations"], step_count, 1)?,
        episode_starts: columns.read_optional(&["episode_starts"], step_count, 1)?,
    };
    let endings = flags.compute_endings();
    let episode_count = endings.iter().filter(|&&ending| ending != Ending::Continues).count();
    let next_observations = columns.read_optional(&["next_observations"], step_count, frame_size)?;
    let final_observations = columns.read_optional(&["final_observations"], episode_count, frame_size)?;

    let mut warnings = Vec::new();
    match &spaces.actions {
        ActionSpace::Discrete(choice_count) => {
            // Version 0.1 saved indices, always with `final_observations`.
            let may_be_indices = final_observations.is_some();
            convert_discrete_actions(&mut actions, *choice_count, spaces.native.first_action, may_be_indices)?;
        }
        ActionSpace::Continuous(bounds) => {
            warnings.extend(check_action_bounds(&actions, bounds)?);
            spaces.actions.clip(&mut actions);
        }
    }
    let marks_timeouts = flags.timeouts.is_some() || flags.episode_starts.is_some() || final_observations.is_some();
    let mut transitions = Transitions {
        frame_size,
        action_size,
        observations,
        actions,
        rewards,
        endings,
        next_observations,
        final_observations,
    };
    match spaces.native.time_limit.filter(|_| !marks_timeouts) {
        Some(time_limit) => {
            let split_count = transitions.infer_timeouts(time_limit, flags.includes_timeouts);
            if split_count > 0 {
                warnings.push(format!(
                    "there is no `timeouts` array, so a reset is assumed at the environment's time limit of \
                     {time_limit} steps ({split_count} in all); add `timeouts` to mark the ends of episodes"
                ));
            }
        }
        None if !marks_timeouts && episode_count == 1 && transitions.next_observations.is_none() => {
            warnings.push("no row marks a reset, so all rows are one episode; add `timeouts` if they are not".into());
        }
        None => {}
    }
    drop(flags);
    transitions.split_into(episodes)?;
    Ok(warnings)
}
