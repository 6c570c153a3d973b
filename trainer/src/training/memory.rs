//! An upper estimate of the device memory that a run needs.

use crate::env::Spaces;
use crate::model::{Architecture, Convolutions, Model, Part};
use crate::spec::{Sharing, Source, Training};

/// cuDNN's workspaces, graph executables, and the allocator's rounding.
const FIXED_BYTES: usize = 256 << 20;
/// libtorch's on the largest GPUs, for each pair of a thread and a stream. Workers move between threads.
const CUBLAS_WORKSPACE_BYTES: usize = 32 << 20;
/// The parameters themselves, two snapshots while a graph is verified, and the optimiser's temporaries.
const PARAMETER_COPIES: usize = 4;
/// Two tapes of a network, two snapshots while a graph is verified, and the eager and the captured temporaries.
const ACTIVATION_COPIES: usize = 6;

/// `model` is one worker's, and `dataset_frame_count` is 0 unless the algorithm is offline.
pub fn estimate_device_bytes(spec: &Training, spaces: &Spaces, model: &Model, dataset_frame_count: usize) -> usize {
    let (observation_bytes, row_count) = match spec.algorithm.source() {
        Source::Rollouts => {
            let is_bytes = spaces.has_bytes() && !spec.normalize.observations;
            let row_bytes = spaces.observations * if is_bytes { 1 } else { size_of::<f32>() };
            (spec.envs * (2 * spec.ppo.rollout_steps + 1) * row_bytes, spec.ppo.minibatch)
        }
        Source::Replay => (spec.replay.capacity * spaces.frame_bytes(), spec.replay.batch),
        Source::Dataset => {
            let repeat_count = if spec.algorithm.reads("cql") { 2 * spec.cql.samples + 1 } else { 1 };
            (dataset_frame_count * spaces.frame_bytes(), spec.replay.batch * repeat_count)
        }
    };
    let architectures = || model.groups().map(|group| model.architecture(group));
    let parameter_count: usize = architectures().map(Architecture::size).sum();
    let activation_count: usize = architectures().map(count_activations_per_row).sum();
    // A splitting network can grow to one copy for each task.
    let growth = match spec.sharing() {
        Sharing::SplittingV1 | Sharing::SplittingV2 => spaces.tasks.names.len(),
        Sharing::Shared | Sharing::Trunk => 1,
    };
    let float_count = PARAMETER_COPIES * Part::COUNT * parameter_count
        + ACTIVATION_COPIES * row_count.max(spec.envs) * activation_count;
    let network_bytes =
        FIXED_BYTES + spec.workers.count * CUBLAS_WORKSPACE_BYTES + growth * float_count * size_of::<f32>();
    // With several workers, one more model holds the optimiser.
    spec.workers.count * (network_bytes + observation_bytes) + usize::from(spec.workers.count > 1) * network_bytes
}

fn count_activations_per_row(architecture: &Architecture) -> usize {
    match architecture {
        Architecture::Dense(mlp) => mlp.widths.iter().sum(),
        Architecture::Convolutions(encoder) => {
            let count_outputs = |layer_count: usize| {
                Convolutions { layers: encoder.layers[..layer_count].into(), ..*encoder }.outputs()
            };
            (0..=encoder.layers.len()).filter_map(count_outputs).sum()
        }
        // The previous state, three sums, two gates, the candidate and the output.
        Architecture::Gru { inputs, width } => inputs + 8 * width,
        Architecture::Vector { .. } => 0,
    }
}
