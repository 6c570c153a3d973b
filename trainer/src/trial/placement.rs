//! Whether `--device auto` moves a dense network, which the fused engine could train, to a GPU.

use std::path::Path;

use crate::spec::{AlgorithmName, Source, Training};

/// A round trip to the GPU costs about as much as this many multiply-adds on one core, with a safety factor.
const MIN_WORK_PER_ROUND_TRIP: f64 = 16e6;
/// A shorter run ends on the CPU in little more time than CUDA takes to start.
const MIN_TOTAL_WORK: f64 = 1e12;

/// What decides, beside the spec.
#[derive(Clone, Copy)]
pub struct GpuConditions {
    pub has_driver: bool,
    /// The runs will be compared or merged with runs that did not or might not use a GPU.
    pub must_match_cpu_runs: bool,
}

impl GpuConditions {
    /// For commands whose results are, or are compared with, accepted baselines.
    pub const CPU_ONLY: Self = Self { has_driver: false, must_match_cpu_runs: true };

    /// Looks for the driver's device file on Linux and under WSL, which is faster than loading libtorch to ask it.
    pub fn detect(must_match_cpu_runs: bool) -> Self {
        let has_driver = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|path| Path::new(path).exists());
        Self { has_driver, must_match_cpu_runs }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    Gpu,
    CpuIsFaster,
    CpuForPortability,
    CpuToMatchOtherRuns,
}

impl Placement {
    /// None if there is no GPU to choose. The number of seeds plays no part, so adding some changes no result.
    pub fn choose(spec: &Training, conditions: GpuConditions) -> Option<Self> {
        let placement = if !is_faster_on_gpu(spec) {
            Self::CpuIsFaster
        } else if spec.gymnasium.is_none() && spec.is_repeatable() {
            // Any bundle can become a baseline.
            Self::CpuForPortability
        } else if conditions.must_match_cpu_runs {
            Self::CpuToMatchOtherRuns
        } else {
            Self::Gpu
        };
        conditions.has_driver.then_some(placement)
    }

    pub fn explain(self) -> &'static str {
        match self {
            Self::Gpu => {
                "The GPU was chosen because networks this wide train faster on it; `--device cpu` overrides that."
            }
            Self::CpuIsFaster => "The CPU was chosen because this run is too small to gain from the GPU.",
            Self::CpuForPortability => {
                "The CPU was chosen so that the results are bitwise reproducible on any computer; `--device cuda` is faster."
            }
            Self::CpuToMatchOtherRuns => {
                "The CPU was chosen to match the baseline or the other shards; `--device cuda` is faster."
            }
        }
    }
}

/// Counts the multiply-adds between hidden layers, which dominate wide networks. A backward pass costs two forward
/// passes, or one if it computes only input gradients.
fn is_faster_on_gpu(spec: &Training) -> bool {
    let (passes_per_update, round_trips_per_update) = match spec.algorithm {
        AlgorithmName::Ppo => (6, 2),
        AlgorithmName::Dqn => (4, 3),
        AlgorithmName::Sac => (16, 7),
        AlgorithmName::Cql => (17 + 6 * (2 * spec.cql.samples + 1), 9),
        AlgorithmName::Bc => (3, 2),
    };
    // For one iteration of one worker.
    let (acting_step_count, update_count, batch_size) = match spec.algorithm.source() {
        Source::Rollouts => {
            let minibatch_count = (spec.envs * spec.ppo.rollout_steps).div_ceil(spec.ppo.minibatch);
            (spec.ppo.rollout_steps, spec.ppo.epochs * minibatch_count, spec.ppo.minibatch)
        }
        Source::Replay => (spec.replay.collect_steps, spec.replay.updates, spec.replay.batch),
        Source::Dataset => (0, 1, spec.replay.batch),
    };
    let weight_count: usize = spec.network.hidden.array_windows().map(|[inputs, outputs]| inputs * outputs).sum();
    let work = update_count as f64 * batch_size as f64 * passes_per_update as f64 * weight_count as f64;
    let round_trip_count = acting_step_count + update_count * round_trips_per_update;
    let iteration_count = spec.steps.div_ceil(spec.round_steps());
    // Workers exchange gradients through the host, which costs more than the GPU saves.
    spec.workers.count == 1
        && work >= MIN_WORK_PER_ROUND_TRIP * round_trip_count as f64
        && work * iteration_count as f64 >= MIN_TOTAL_WORK
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::choice::{Torch, TorchAccess};
    use crate::spec::{Document, Spec};
    use crate::trial::Trial;

    const GPU: GpuConditions = GpuConditions { has_driver: true, must_match_cpu_runs: false };

    /// Returns the engine, the devices and the explanation for SAC with `settings`.
    fn resolve(settings: &str, conditions: GpuConditions, cuda_devices: fn() -> usize) -> (String, Option<String>) {
        let document = Document::toml("spec", format!("algorithm = 'sac'\n{settings}"));
        let torch = Torch::create_mock(cuda_devices);
        let spec = Spec::parse("spec", &document, Path::new(""), &[]).unwrap();
        let choice = Trial::resolve_with_gpu(spec, TorchAccess::Linked(torch), conditions).unwrap().choice.unwrap();
        (format!("{} {}", choice.label(), choice.devices), choice.explanation)
    }

    #[test]
    fn auto_takes_the_gpu_only_for_wide_networks_that_are_not_portable() {
        let wide = "env = 'HalfCheetah-v5'\nsteps = 100_000";
        let matching = GpuConditions { must_match_cpu_runs: true, ..GPU };
        for (settings, conditions, expected_choice, expected_placement) in [
            (wide, GPU, "torch cuda:0", Some(Placement::Gpu)),
            (wide, matching, "fused cpu", Some(Placement::CpuToMatchOtherRuns)),
            (wide, GpuConditions::CPU_ONLY, "fused cpu", None),
            ("env = 'Pendulum-v1'\nsteps = 100_000", GPU, "fused cpu", Some(Placement::CpuForPortability)),
            ("env = 'HalfCheetah-v5'\nsteps = 1000", GPU, "fused cpu", Some(Placement::CpuIsFaster)),
            (&format!("{wide}\nnetwork.hidden = [64, 64]"), GPU, "fused cpu", Some(Placement::CpuIsFaster)),
            (&format!("{wide}\ndevice = 'cpu'"), GPU, "fused cpu", None),
            (&format!("{wide}\nengine = 'fused'"), GPU, "fused cpu", None),
        ] {
            let expected = (expected_choice.into(), expected_placement.map(|placement| placement.explain().into()));
            assert_eq!(resolve(settings, conditions, || 1), expected, "{settings}");
        }
        // A driver without a usable device, as with a CPU build of libtorch.
        assert_eq!(resolve(wide, GPU, || 0).0, "fused cpu");
    }
}
