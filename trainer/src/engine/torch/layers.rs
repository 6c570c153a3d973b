//! Forward and backward passes of one network.
//!
//! The gradients are explicit rather than autograd's: a product then accumulates straight into the arena, and no state
//! but the tape links one program to the next. `autograd_tests.rs` checks each against autograd.

use tch::Tensor;

use super::gru::{self, RecurrentState};
use super::parameters::ParameterArena;
use super::shim::{compute_addmm_relu, compute_convolution_gradients};
use super::tape::BufferSequence;
use crate::model::{Activation, Architecture, Convolutions, Dense, Part};

/// `count` adjacent networks of one architecture. See [`super::plan::Node::Networks`].
#[derive(Clone, Copy)]
pub struct Networks<'a> {
    pub arena: &'a ParameterArena,
    pub first_index: usize,
    pub count: usize,
}

/// Which gradients a backward pass computes.
#[derive(Clone, Copy)]
pub struct GradientRequest<'a> {
    pub parameters: bool,
    pub input: bool,
    /// See [`super::tape::Tape::ones`].
    pub ones: &'a Tensor,
}

impl Networks<'_> {
    pub fn view_weights(self, tensor_index: usize) -> Tensor {
        self.arena.view_tensor(Part::Weights, self.first_index, self.count, tensor_index)
    }

    fn view_gradients(self, tensor_index: usize) -> Tensor {
        self.arena.view_tensor(Part::Gradients, self.first_index, self.count, tensor_index)
    }

    /// Returns the tensors that `backward` needs. The last is the output.
    pub fn forward(
        self,
        input: &Tensor,
        state: &mut Option<RecurrentState>,
        buffers: &mut BufferSequence,
    ) -> Vec<Tensor> {
        match &self.arena.layouts[self.first_index].architecture {
            Architecture::Dense(mlp) => self.forward_mlp(mlp, input, buffers),
            Architecture::Convolutions(encoder) => self.forward_convolutions(encoder, input, buffers),
            Architecture::Gru { width, .. } => {
                let state = state.as_mut().expect("a GRU needs an initial state");
                gru::forward(self, *width as i64, input, state, buffers)
            }
            Architecture::Vector { .. } => unreachable!("vectors stay on the host"),
        }
    }

    /// Accumulates the parameter gradients and returns the input gradient, each if `request` asks for it.
    pub fn backward(self, saved: &[Tensor], output_gradient: &Tensor, request: GradientRequest) -> Option<Tensor> {
        if !request.parameters && !request.input {
            return None;
        }
        match &self.arena.layouts[self.first_index].architecture {
            Architecture::Dense(mlp) => self.backward_mlp(mlp, saved, output_gradient, request),
            Architecture::Convolutions(encoder) => self.backward_convolutions(encoder, saved, output_gradient, request),
            Architecture::Gru { .. } => gru::backward(self, saved, output_gradient, request),
            Architecture::Vector { .. } => unreachable!("vectors stay on the host"),
        }
    }

    /// Saves the input and each layer's output.
    fn forward_mlp(self, mlp: &Dense, input: &Tensor, buffers: &mut BufferSequence) -> Vec<Tensor> {
        let row_count = input.size()[0];
        let leading_axes = if self.count > 1 { vec![self.count as i64, row_count] } else { vec![row_count] };
        let get_shape = |width: usize| [&leading_axes[..], &[width as i64]].concat();
        let mut saved = vec![input.expand(get_shape(mlp.widths[0]), false)];
        for (layer, &width) in mlp.widths[1..].iter().enumerate() {
            let weight = self.view_weights(2 * layer).transpose(-1, -2);
            let bias = self.view_weights(2 * layer + 1);
            let mut output = buffers.allocate(&get_shape(width));
            let activation = get_activation(mlp, layer);
            if self.count == 1 && activation == Some(Activation::Relu) {
                compute_addmm_relu(&mut output, &bias, &saved[layer], &weight);
            } else {
                let _ = match self.count {
                    1 => bias.addmm_out(&output, &saved[layer], &weight),
                    _ => bias.baddbmm_out(&output, &saved[layer], &weight),
                };
                let _ = activation.map(|activation| match activation {
                    Activation::Relu => output.relu_(),
                    Activation::Tanh => output.tanh_(),
                });
            }
            saved.push(output);
        }
        saved
    }

    fn backward_mlp(
        self,
        mlp: &Dense,
        saved: &[Tensor],
        gradient: &Tensor,
        request: GradientRequest,
    ) -> Option<Tensor> {
        let mut gradient = gradient.shallow_clone();
        for layer in (0..saved.len() - 1).rev() {
            gradient = match get_activation(mlp, layer) {
                Some(Activation::Relu) => saved[layer + 1].threshold_backward(&gradient, 0),
                Some(Activation::Tanh) => Tensor::tanh_backward(&gradient, &saved[layer + 1]),
                None => gradient,
            };
            if request.parameters {
                self.accumulate_linear_gradients([2 * layer, 2 * layer + 1], &saved[layer], &gradient, request.ones);
            }
            if layer == 0 && !request.input {
                return None;
            }
            gradient = gradient.matmul(&self.view_weights(2 * layer));
        }
        // Batched networks read one input.
        Some(if self.count > 1 { gradient.sum_dim_intlist(0, false, None) } else { gradient })
    }

    /// For `y = x Wᵀ + b`, adds `dyᵀ x` and `dyᵀ 1` to the gradients of the tensors `[weight_index, bias_index]`.
    pub fn accumulate_linear_gradients(
        self,
        [weight_index, bias_index]: [usize; 2],
        input: &Tensor,
        output_gradient: &Tensor,
        ones: &Tensor,
    ) {
        let transposed = output_gradient.transpose(-1, -2);
        let ones = ones.narrow(0, 0, *transposed.size().last().expect("a gradient has rows"));
        if self.count == 1 {
            let _ = self.view_gradients(weight_index).addmm_(&transposed, input);
            let _ = self.view_gradients(bias_index).addmv_(&transposed, &ones);
        } else {
            let ones = ones.view([1, 1, -1]).expand([self.count as i64, 1, -1], false);
            let _ = self.view_gradients(weight_index).baddbmm_(&transposed, input);
            let _ = self.view_gradients(bias_index).baddbmm_(&ones, output_gradient);
        }
    }

    /// Saves the scaled images, each layer's output, and the last one flattened.
    fn forward_convolutions(self, encoder: &Convolutions, input: &Tensor, buffers: &mut BufferSequence) -> Vec<Tensor> {
        let [channels, height, width] = encoder.input.map(|length| length as i64);
        let images = input.view([-1, channels, height, width]);
        let scale = Tensor::from(encoder.scale);
        let mut saved = vec![images.mul_out(&buffers.allocate(&images.size()), &scale)];
        for (layer, &[.., stride]) in encoder.layers.iter().enumerate() {
            let weight = self.view_weights(2 * layer);
            let bias = self.view_weights(2 * layer + 1);
            let sums = saved[layer].conv2d(&weight, Some(&bias), [stride as i64; 2], [0; 2], [1; 2], 1);
            saved.push(sums.clamp_min_out(&buffers.allocate(&sums.size()), 0));
        }
        saved.push(saved[encoder.layers.len()].flatten(1, -1));
        saved
    }

    fn backward_convolutions(
        self,
        encoder: &Convolutions,
        saved: &[Tensor],
        gradient: &Tensor,
        request: GradientRequest,
    ) -> Option<Tensor> {
        let mut gradient = gradient.reshape_as(&saved[encoder.layers.len()]);
        for (layer, &[.., stride]) in encoder.layers.iter().enumerate().rev() {
            let [input_gradient, weight_gradient, bias_gradient] = compute_convolution_gradients(
                &saved[layer + 1].threshold_backward(&gradient, 0),
                &saved[layer],
                &self.view_weights(2 * layer),
                stride as i64,
                [layer > 0 || request.input, request.parameters, request.parameters],
            );
            if request.parameters {
                let _ = self.view_gradients(2 * layer).g_add_(&weight_gradient);
                let _ = self.view_gradients(2 * layer + 1).g_add_(&bias_gradient);
            }
            gradient = input_gradient;
        }
        request.input.then(|| gradient.flatten(1, -1) * f64::from(encoder.scale))
    }
}

fn get_activation(mlp: &Dense, layer: usize) -> Option<Activation> {
    let is_last = layer + 2 == mlp.widths.len();
    (!is_last || mlp.activate_output).then_some(mlp.activation)
}
