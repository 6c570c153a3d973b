//! Division of a dataset's rows into episodes.

use std::ops::Range;

use anyhow::Result;

use super::{Episode, memory};
use crate::env::Ending;

/// An `Episode` and the allocator's overhead for its three vectors.
const EPISODE_OVERHEAD_BYTES: usize = size_of::<Episode>() + 3 * 32;

/// The arrays that mark the ends of episodes. A non-zero value is true.
pub struct EndFlags {
    pub terminals: Vec<f32>,
    /// `terminals` is Gym's `done`, which is also true at a time limit.
    pub includes_timeouts: bool,
    pub timeouts: Option<Vec<f32>>,
    pub episode_starts: Option<Vec<f32>>,
}

impl EndFlags {
    /// How each row ends. The last row always ends an episode.
    pub fn compute_endings(&self) -> Vec<Ending> {
        let is_set = |flags: &Option<Vec<f32>>, row: usize| flags.as_ref().is_some_and(|flags| flags[row] != 0.0);
        let compute_ending = |row: usize| {
            let is_timeout = is_set(&self.timeouts, row);
            if self.terminals[row] != 0.0 && !(self.includes_timeouts && is_timeout) {
                Ending::Terminated
            } else if is_timeout || row + 1 == self.terminals.len() || is_set(&self.episode_starts, row + 1) {
                Ending::Truncated
            } else {
                Ending::Continues
            }
        };
        (0..self.terminals.len()).map(compute_ending).collect()
    }
}

/// A dataset's arrays, with a row for each step.
pub struct Transitions {
    pub frame_size: usize,
    pub action_size: usize,
    pub observations: Vec<f32>,
    pub actions: Vec<f32>,
    pub rewards: Vec<f32>,
    pub endings: Vec<Ending>,
    pub next_observations: Option<Vec<f32>>,
    /// With a row for each episode.
    pub final_observations: Option<Vec<f32>>,
}

/// The rows of one episode.
struct Segment<'a> {
    rows: Range<usize>,
    final_frame: &'a [f32],
    is_terminated: bool,
}

impl Transitions {
    fn get_row<'a>(&self, frames: &'a [f32], row: usize) -> &'a [f32] {
        &frames[row * self.frame_size..][..self.frame_size]
    }

    /// Whether the next row starts from another state than `row` led to. D4RL's `qlearning_dataset` marks no
    /// timeouts, and rows may be shuffled. `row` is not the last.
    fn is_discontinuous(&self, row: usize) -> bool {
        let is_different = |next: &Vec<f32>| self.get_row(next, row) != self.get_row(&self.observations, row + 1);
        self.next_observations.as_ref().is_some_and(is_different)
    }

    /// For a file that marks no timeouts: truncates each episode that reaches `time_limit`, as the environment did.
    /// Returns the number of episodes that would have been joined to the next.
    pub fn infer_timeouts(&mut self, time_limit: usize, terminals_include_timeouts: bool) -> usize {
        let mut split_count = 0;
        let mut length = 0;
        for row in 0..self.endings.len() {
            length += 1;
            let is_end = self.endings[row] != Ending::Continues || self.is_discontinuous(row);
            if length == time_limit && (!is_end || terminals_include_timeouts) {
                self.endings[row] = Ending::Truncated;
                split_count += usize::from(!is_end);
            }
            if is_end || length == time_limit {
                length = 0;
            }
        }
        split_count
    }

    /// The observation that the last step of an episode led to, if the file has it.
    fn find_final_frame(&self, row: usize, episode_index: usize) -> Option<&[f32]> {
        let frame = self.get_row(&self.observations, row);
        match (&self.next_observations, &self.final_observations) {
            (Some(next_observations), _) => {
                let next = self.get_row(next_observations, row);
                // A vector environment that resets itself returns the next episode's first observation.
                let has_next_episode = self.endings[row] == Ending::Truncated && row + 1 < self.endings.len();
                let is_reset = has_next_episode && !self.is_discontinuous(row) && next != frame;
                (!is_reset).then_some(next)
            }
            (None, Some(final_observations)) => Some(self.get_row(final_observations, episode_index)),
            // The value of a terminal state is zero, so any frame will do.
            (None, None) => (self.endings[row] == Ending::Terminated).then_some(frame),
        }
    }

    fn iterate_segments(&self) -> impl Iterator<Item = Segment<'_>> {
        let is_last_row = |&row: &usize| self.endings[row] != Ending::Continues || self.is_discontinuous(row);
        let mut next_start = 0;
        (0..self.endings.len()).filter(is_last_row).enumerate().filter_map(move |(episode_index, row)| {
            let start = std::mem::replace(&mut next_start, row + 1);
            let (rows, final_frame) = match self.find_final_frame(row, episode_index) {
                Some(final_frame) => (start..row + 1, final_frame),
                // The last step has no known outcome, and is left out.
                None => (start..row, self.get_row(&self.observations, row)),
            };
            let is_terminated = self.endings[row] == Ending::Terminated;
            (!rows.is_empty()).then_some(Segment { rows, final_frame, is_terminated })
        })
    }

    /// Appends its episodes to `episodes`.
    pub fn split_into(&self, episodes: &mut Vec<Episode>) -> Result<()> {
        let episode_count = self.iterate_segments().count();
        let number_count = self.observations.len() + self.actions.len() + self.rewards.len();
        let episode_bytes = self.frame_size * size_of::<f32>() + EPISODE_OVERHEAD_BYTES;
        // `reserve` may double the vector.
        let byte_count =
            number_count * size_of::<f32>() + episode_count * episode_bytes + 2 * size_of_val(&episodes[..]);
        memory::ensure_available(byte_count, &format!("its {} steps", self.rewards.len()))?;
        episodes.reserve(episode_count);
        for Segment { rows, final_frame, is_terminated } in self.iterate_segments() {
            let frames = &self.observations[rows.start * self.frame_size..rows.end * self.frame_size];
            episodes.push(Episode {
                frames: [frames, final_frame].concat(),
                actions: self.actions[rows.start * self.action_size..rows.end * self.action_size].into(),
                rewards: self.rewards[rows].into(),
                terminated: is_terminated,
            });
        }
        Ok(())
    }
}
