//! The parameters of all networks, in one tensor with a row for each [`Part`].
//!
//! Adjacent groups form one range, so an optimiser step is a few kernels however many networks there are.

use std::ops::Range;
use std::sync::Arc;

use tch::{Device, Kind, Tensor};

use crate::model::{Architecture, Optimizer, Part, Update};

/// In elements. Padding is zero in the gradients, so it adds nothing to their norm.
const GROUP_ALIGNMENT: usize = 64;

/// The location of one network's parameters in each row of the arena.
pub struct NetworkLayout {
    pub architecture: Architecture,
    /// Includes the padding.
    pub range: Range<usize>,
    pub parameter_count: usize,
    /// The offset in the row and the dimensions of each tensor.
    tensors: Vec<(usize, Vec<i64>)>,
}

impl NetworkLayout {
    pub fn new(architecture: &Architecture, offset: usize) -> Self {
        let mut tensors = Vec::new();
        let mut parameter_count = 0;
        for shape in architecture.tensors() {
            tensors.push((offset + parameter_count, shape.dimensions.iter().map(|&length| length as i64).collect()));
            parameter_count += shape.size();
        }
        let range = offset..offset + parameter_count.next_multiple_of(GROUP_ALIGNMENT);
        Self { architecture: architecture.clone(), range, parameter_count, tensors }
    }

    /// The number of outputs for each row.
    pub fn get_output_width(&self) -> usize {
        match &self.architecture {
            Architecture::Dense(mlp) => *mlp.widths.last().expect("an MLP has an output layer"),
            Architecture::Convolutions(encoder) => encoder.outputs().expect("the kernels fit the image"),
            Architecture::Gru { width, .. } => *width,
            Architecture::Vector { .. } => unreachable!("vectors stay on the host"),
        }
    }
}

pub struct ParameterArena {
    /// Shape `[Part::COUNT, row_length]`.
    pub tensor: Tensor,
    row_length: usize,
    /// By network index.
    pub layouts: Vec<Arc<NetworkLayout>>,
}

impl ParameterArena {
    pub fn new(device: Device) -> Self {
        let tensor = Tensor::empty([Part::COUNT as i64, 0], (Kind::Float, device));
        Self { tensor, row_length: 0, layouts: Vec::new() }
    }

    pub fn shallow_clone(&self) -> Self {
        Self { tensor: self.tensor.shallow_clone(), row_length: self.row_length, layouts: self.layouts.clone() }
    }

    /// Moves the parameters to a tensor that also has zeros for the networks at the end of `layouts`.
    pub fn grow(&mut self, layouts: &[Arc<NetworkLayout>]) {
        let row_length = layouts.last().map_or(0, |layout| layout.range.end);
        let tensor = Tensor::zeros([Part::COUNT as i64, row_length as i64], (Kind::Float, self.tensor.device()));
        tensor.narrow(1, 0, self.row_length as i64).copy_(&self.tensor);
        *self = Self { tensor, row_length, layouts: layouts.to_vec() };
    }

    pub fn view_range(&self, part: Part, range: &Range<usize>) -> Tensor {
        self.tensor.as_strided([range.len() as i64], [1], self.get_storage_offset(part, range.start))
    }

    /// Returns all of `part` of network `network_index`, flat and without padding.
    pub fn view_network(&self, part: Part, network_index: usize) -> Tensor {
        let layout = &self.layouts[network_index];
        self.view_range(part, &(layout.range.start..layout.range.start + layout.parameter_count))
    }

    /// Returns tensor `tensor_index` of `network_count` adjacent networks of one architecture, from `network_index` on.
    /// Several networks add a leading axis, and their biases have the shape `[network_count, 1, length]`.
    pub fn view_tensor(&self, part: Part, network_index: usize, network_count: usize, tensor_index: usize) -> Tensor {
        let layout = &self.layouts[network_index];
        let (offset, dimensions) = &layout.tensors[tensor_index];
        let mut sizes = dimensions.clone();
        if sizes.len() == 1 && network_count > 1 {
            sizes.insert(0, 1);
        }
        let mut strides: Vec<i64> = (1..=sizes.len()).map(|axis| sizes[axis..].iter().product()).collect();
        if network_count > 1 {
            sizes.insert(0, network_count as i64);
            strides.insert(0, layout.range.len() as i64);
        }
        self.tensor.as_strided(sizes, strides, self.get_storage_offset(part, *offset))
    }

    fn get_storage_offset(&self, part: Part, offset: usize) -> i64 {
        (part as usize * self.row_length + offset) as i64
    }

    /// Applies `optimizer` to `range`. `scalars` holds the values of [`compute_step_scalars`].
    pub fn step_optimizer(&self, range: &Range<usize>, optimizer: Optimizer, scalars: &Tensor) {
        let gradients = self.view_range(Part::Gradients, range);
        let mut first_moment = self.view_range(Part::Mean, range);
        let mut second_moment = self.view_range(Part::MeanSquare, range);
        let epsilon = scalars.get(0);
        let direction = match optimizer {
            Optimizer::Adam { beta1, beta2, .. } => {
                let _ = first_moment.lerp_(&gradients, f64::from(1.0 - beta1));
                let mut scratch = gradients.square();
                let _ = second_moment.lerp_(&scratch, f64::from(1.0 - beta2)).sqrt_out(&scratch);
                first_moment.div_out(&scratch.g_add_(&epsilon), &scratch)
            }
            Optimizer::RmsProp { decay, momentum, centered, .. } => {
                let mut variance = second_moment.lerp_(&gradients.square(), f64::from(1.0 - decay));
                if centered {
                    let mean = first_moment.lerp_(&gradients, f64::from(1.0 - decay));
                    variance = (variance - mean.square()).clamp_min(0.0);
                }
                let mut velocity = self.view_range(Part::Velocity, range);
                velocity.g_mul_scalar_(f64::from(momentum)).addcdiv_(&gradients, &(variance.sqrt() + epsilon))
            }
        };
        let _ = self.view_range(Part::Weights, range).addcmul_(&direction, &scalars.get(1));
    }
}

/// Returns `ε` and the signed step size of `update`: the values that change between replays.
///
/// Adam's `m̂ / (√v̂ + ε)` equals `(c / (1 − β1^t)) · m / (√v + c ε)` with `c = √(1 − β2^t)`, which saves two kernels.
pub fn compute_step_scalars(update: &Update) -> [f32; 2] {
    match update.optimizer {
        Optimizer::Adam { beta1, beta2, epsilon } => {
            let correction = update.filled(beta2).sqrt();
            [epsilon * correction, -update.rate / update.filled(beta1) * correction]
        }
        Optimizer::RmsProp { epsilon, .. } => [epsilon, -update.rate],
    }
}
