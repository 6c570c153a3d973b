//! A GRU whose hidden state is zeroed at episode starts, which libtorch's cannot do, with backpropagation through time.
//!
//! With `i = W_ih x + b_ih` and `g = W_hh h + b_hh`, each split into PyTorch's three gates:
//! `r = σ(i_r + g_r)`, `z = σ(i_z + g_z)`, `n = tanh(i_n + r g_n)`, `h' = n + z (h − n)`.
//! Only what depends on the previous step is inside the loops over time.

use tch::Tensor;

use super::layers::{GradientRequest, Networks};
use super::staging::copy_with_kernel;
use super::tape::BufferSequence;

const INPUT_WEIGHT: usize = 0;
const HIDDEN_WEIGHT: usize = 1;
const INPUT_BIAS: usize = 2;
const HIDDEN_BIAS: usize = 3;

pub struct RecurrentState {
    /// The hidden state of each sequence. `forward` replaces it with the state after the last step.
    pub hidden: Tensor,
    /// For each row, 0 if it starts an episode and 1 otherwise. None if no row starts one.
    pub continuation_mask: Option<Tensor>,
}

/// Row `t · sequence_count + s` of `input` is step `t` of sequence `s`. Returns the tensors that [`backward`] reads.
pub fn forward(
    gru: Networks,
    width: i64,
    input: &Tensor,
    state: &mut RecurrentState,
    buffers: &mut BufferSequence,
) -> Vec<Tensor> {
    let mut hidden = state.hidden.view([-1, width]);
    let sequence_count = hidden.size()[0];
    let step_count = input.size()[0] / sequence_count;
    let mut allocate_steps = |column_count: i64| buffers.allocate(&[step_count, sequence_count, column_count]);
    let previous = allocate_steps(width);
    let hidden_sums = allocate_steps(3 * width);
    let gates = allocate_steps(2 * width);
    let candidates = allocate_steps(width);
    let outputs = allocate_steps(width);
    let mut mask = allocate_steps(1);
    match &state.continuation_mask {
        Some(source) => copy_with_kernel(&mask, &source.view_as(&mask)),
        None => drop(mask.fill_(1)),
    }

    let input_sums = gru.view_weights(INPUT_BIAS).addmm(input, &gru.view_weights(INPUT_WEIGHT).tr());
    let input_sums = input_sums.view([step_count, sequence_count, 3 * width]);
    let hidden_weight = gru.view_weights(HIDDEN_WEIGHT).tr();
    let hidden_bias = gru.view_weights(HIDDEN_BIAS);
    let split_gates = |sums: Tensor| [sums.narrow(1, 0, 2 * width), sums.narrow(1, 2 * width, width)];
    for step in 0..step_count {
        let masked = hidden.mul_out(&previous.get(step), &mask.get(step));
        let [input_rz, input_n] = split_gates(input_sums.get(step));
        let [hidden_rz, hidden_n] = split_gates(hidden_bias.addmm_out(&hidden_sums.get(step), &masked, &hidden_weight));
        let rz = input_rz.add_out(&gates.get(step), &hidden_rz).sigmoid_();
        let candidate = input_n.addcmul_out(&candidates.get(step), &rz.narrow(1, 0, width), &hidden_n).tanh_();
        hidden = candidate.lerp_tensor_out(&outputs.get(step), &masked, &rz.narrow(1, width, width));
    }
    state.hidden = hidden;
    vec![input.shallow_clone(), mask, previous, hidden_sums, gates, candidates, outputs.view([-1, width])]
}

pub fn backward(gru: Networks, saved: &[Tensor], output_gradient: &Tensor, request: GradientRequest) -> Option<Tensor> {
    let [input, mask, previous, hidden_sums, gates, candidates, _] = saved else {
        unreachable!("`forward` saves seven")
    };
    let (step_count, _, width) = previous.size3().expect("states have the shape [steps, sequences, width]");
    let reset = gates.narrow(2, 0, width);
    let update = gates.narrow(2, width, width);

    // The derivatives of h' by the argument of each gate's activation, and by g.
    let candidate_slope = Tensor::tanh_backward(&(1 - &update), candidates);
    let update_slope = Tensor::sigmoid_backward(&(previous - candidates), &update);
    let reset_slope = Tensor::sigmoid_backward(&(&candidate_slope * hidden_sums.narrow(2, 2 * width, width)), &reset);
    let hidden_sum_gradients = Tensor::stack(&[reset_slope, update_slope, &candidate_slope * reset], 2);

    let state_gradients = previous.empty_like();
    copy_with_kernel(&state_gradients, &output_gradient.reshape_as(previous));
    let hidden_weight = gru.view_weights(HIDDEN_WEIGHT);
    for step in (0..step_count).rev() {
        let state_gradient = state_gradients.get(step);
        let sum_gradient = hidden_sum_gradients.get(step).g_mul_(&state_gradient.unsqueeze(1));
        if step > 0 {
            let carried = (state_gradient * update.get(step)).addmm_(&sum_gradient.flatten(1, 2), &hidden_weight);
            let _ = state_gradients.get(step - 1).addcmul_(&carried, &mask.get(step));
        }
    }

    let hidden_sum_gradients = hidden_sum_gradients.view([-1, 3 * width]);
    let candidate_gradients = (state_gradients * candidate_slope).view([-1, width]);
    let input_sum_gradients = Tensor::cat(&[hidden_sum_gradients.narrow(1, 0, 2 * width), candidate_gradients], 1);
    if request.parameters {
        let previous = previous.view([-1, width]);
        gru.accumulate_linear_gradients([INPUT_WEIGHT, INPUT_BIAS], input, &input_sum_gradients, request.ones);
        gru.accumulate_linear_gradients([HIDDEN_WEIGHT, HIDDEN_BIAS], &previous, &hidden_sum_gradients, request.ones);
    }
    request.input.then(|| input_sum_gradients.mm(&gru.view_weights(INPUT_WEIGHT)))
}
