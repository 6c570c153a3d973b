//! How far apart the tasks' gradients are in each layer, and which distances call for a split.

use super::{LANES, TaskGradients, pairs};
use crate::numerics::sums::sum_over;
use crate::spec::{Sharing, SplittingSettings};

/// Two tasks, the lower first, and a layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    pub tasks: [usize; 2],
    pub layer: usize,
}

/// Running statistics, as a view of one flat vector. Squares of tasks are symmetric.
pub struct Evidence<'a> {
    settings: &'a SplittingSettings,
    /// The parameters of each layer.
    sizes: &'a [usize],
    tasks: usize,
    /// Updates since v2 last acted.
    waited: &'a mut f32,
    /// The updates that had both of two tasks, and on the diagonal those that had one.
    samples: &'a mut [f32],
    /// For each task, the mean of its gradients' components and of their squares.
    moments: &'a mut [f32],
    /// A square for each layer, of the mean of `|gᵢ − gⱼ|²`.
    distances: &'a mut [f32],
}

impl<'a> Evidence<'a> {
    pub fn length(layers: usize, tasks: usize) -> usize {
        1 + tasks * tasks + 2 * tasks + layers * tasks * tasks
    }

    pub fn of(flat: &'a mut [f32], settings: &'a SplittingSettings, sizes: &'a [usize], tasks: usize) -> Self {
        let (waited, rest) = flat.split_first_mut().expect("the vector has its length");
        let (samples, rest) = rest.split_at_mut(tasks * tasks);
        let (moments, distances) = rest.split_at_mut(2 * tasks);
        Self { settings, sizes, tasks, waited, samples, moments, distances }
    }

    pub fn distance(&self, [i, j]: [usize; 2], layer: usize) -> f32 {
        self.distances[(layer * self.tasks + i) * self.tasks + j]
    }

    /// The samples that a running mean remembers. Until it has that many it is a plain mean.
    fn memory(&self) -> f32 {
        (1.0 - self.settings.decay).recip().round() as f32
    }

    /// Counts a sample, and returns its share in the running mean.
    fn count(&mut self, i: usize, j: usize) -> f32 {
        let samples = self.samples[i * self.tasks + j] + 1.0;
        (self.samples[i * self.tasks + j], self.samples[j * self.tasks + i]) = (samples, samples);
        samples.min(self.memory()).recip()
    }

    pub fn add(&mut self, gradients: &TaskGradients) {
        let components = self.sizes.iter().sum::<usize>() as f32;
        for (task, layers) in gradients.iter().enumerate() {
            let Some(layers) = layers else { continue };
            let share = self.count(task, task);
            let sum: f32 = layers.iter().map(|layer| sum_over::<LANES, _>(layer, layer, |a, _| a)).sum();
            let squares: f32 = layers.iter().map(|layer| sum_over::<LANES, _>(layer, layer, |a, b| a * b)).sum();
            for (moment, total) in self.moments[2 * task..].iter_mut().zip([sum, squares]) {
                *moment += share * (total / components - *moment);
            }
        }
        for [(i, first), (j, second)] in pairs(gradients) {
            let (share, tasks) = (self.count(i, j), self.tasks);
            for ((square, first), second) in self.distances.chunks_exact_mut(tasks * tasks).zip(first).zip(second) {
                let distance = sum_over::<LANES, _>(first, second, |a, b| (a - b) * (a - b));
                square[i * tasks + j] += share * (distance - square[i * tasks + j]);
                square[j * tasks + i] = square[i * tasks + j];
            }
        }
    }

    /// Of one component of a task's gradient.
    fn variance(&self) -> f64 {
        if self.settings.variance > 0.0 {
            return self.settings.variance;
        }
        let samples = |task: usize| f64::from(self.samples[task * self.tasks + task]);
        let variance =
            |task: usize| f64::from(self.moments[2 * task + 1] - self.moments[2 * task] * self.moments[2 * task]);
        (0..self.tasks).map(|task| samples(task) * variance(task)).sum::<f64>()
            / (0..self.tasks).map(samples).sum::<f64>()
    }

    /// If two tasks differ by noise of variance `v` alone, `|gᵢ − gⱼ|²` over `P` parameters has mean `2Pv` and deviation
    /// `2v √(2P)`. This is how many standard errors the running mean is above that.
    pub fn z(&self, Candidate { tasks: [i, j], layer }: Candidate) -> f64 {
        let cap = if self.settings.cap_samples { self.memory() } else { f32::INFINITY };
        let (samples, size) = (f64::from(self.samples[i * self.tasks + j].min(cap)), self.sizes[layer] as f64);
        let (distance, variance) = (f64::from(self.distance([i, j], layer)), self.variance());
        samples.sqrt() * (distance - 2.0 * size * variance) / (2.0 * variance * (2.0 * size).sqrt())
    }

    /// The splits that are due after an update, the strongest first. `together` tells the pairs that share a copy.
    pub fn due(&mut self, version: Sharing, together: impl Fn(Candidate) -> bool) -> Vec<Candidate> {
        let (tasks, layers, settings) = (self.tasks, self.sizes.len(), self.settings);
        if version == Sharing::SplittingV2 {
            *self.waited = (*self.waited + 1.0) % settings.every as f32;
            if *self.waited > 0.0 {
                return Vec::new();
            }
        }
        // Every pair is tested in every layer, so each test gets its share of the error rate.
        let level = settings.alpha / (tasks * (tasks - 1) / 2 * layers) as f64;
        let strength = |candidate: Candidate| match version {
            Sharing::SplittingV1 => Some(self.z(candidate)).filter(|z| 0.5 * libm::erfc(z / 2f64.sqrt()) < level),
            _ => Some(f64::from(self.distance(candidate.tasks, candidate.layer)) / self.sizes[candidate.layer] as f64)
                .filter(|&distance| distance > 0.0),
        };
        let mut due: Vec<(f64, Candidate)> = (0..tasks)
            .flat_map(|i| (i + 1..tasks).map(move |j| [i, j]))
            .filter(|&[i, j]| self.samples[i * tasks + j] >= settings.least_samples as f32)
            .flat_map(|tasks| (0..layers).map(move |layer| Candidate { tasks, layer }))
            .filter(|&candidate| together(candidate))
            .filter_map(|candidate| Some((strength(candidate)?, candidate)))
            .collect();
        due.sort_by(|a, b| b.0.total_cmp(&a.0));
        if let Some(&(least, _)) = due.get(settings.at_once - 1).filter(|_| version == Sharing::SplittingV2) {
            due.retain(|&(strength, _)| strength >= least);
        }
        due.into_iter().map(|(_, candidate)| candidate).collect()
    }
}
