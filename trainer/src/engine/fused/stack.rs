//! A dense stack as the fused engine lays it out, and its forward and backward passes.
//!
//! Activations are rows padded with zeros to whole blocks. A hidden layer keeps its weights as inputs × outputs, so
//! that vectors run across its outputs. The last layer, which is thin, keeps them as outputs × inputs, so that vectors
//! run across its inputs and none of its three products works on padding.

use std::ops::Range;

use super::buffer::Buffer;
use super::isa::Isa;
use super::lanes::padded;
use super::matrix::{Finish, Left, Product, Start, add_dots, transpose};
use super::sparse::Workspace;
use crate::model::{Activation, Dense};

struct Layer {
    inputs: usize,
    outputs: usize,
    /// Where its numbers are in the group's arrays.
    weights: Range<usize>,
    bias: Range<usize>,
}

impl Layer {
    /// Gives the gradient of its inputs, from that of its outputs and its weights as outputs × inputs.
    fn descent<'a>(&self, values: &'a [f32], stride: usize, right: &'a [f32], finish: Finish<'a>) -> Product<'a> {
        let (left, width) = (Left::Rows { values, stride }, padded(self.inputs));
        Product { left, right, inner: self.outputs, width, start: Start::Zero, finish }
    }
}

pub struct Stack {
    hidden: Vec<Layer>,
    last: Layer,
    activation: Activation,
}

/// What a forward pass through one stack leaves behind.
#[derive(Default)]
pub struct Activations {
    hidden: Vec<Buffer>,
    pub outputs: Vec<f32>,
}

/// Working space of a pass.
#[derive(Default)]
pub struct Scratch {
    gradient: Buffer,
    next_gradient: Buffer,
    transposed: Buffer,
    sparse: Workspace,
}

/// Where a backward pass adds its results.
pub struct Sinks<'a> {
    pub parameters: Option<&'a mut [f32]>,
    /// For the last few columns of each row, or all of them; unpadded.
    pub inputs: Option<&'a mut [f32]>,
}

impl Stack {
    pub fn new(dense: &Dense) -> Self {
        let mut end = 0;
        let mut take = |length| {
            end += length;
            end - length..end
        };
        let count = dense.widths.len() - 1;
        let mut hidden: Vec<Layer> = (dense.widths.windows(2).enumerate())
            .map(|(index, pair)| {
                let (inputs, outputs) = (pair[0], pair[1]);
                let length = match index {
                    _ if index + 1 == count => outputs * padded(inputs),
                    0 => inputs * padded(outputs),
                    // These are transposed in whole squares on the way back.
                    _ => padded(inputs) * padded(outputs),
                };
                Layer { inputs, outputs, weights: take(length), bias: take(padded(outputs)) }
            })
            .collect();
        let last = hidden.pop().expect("a dense stack has a layer");
        Self { hidden, last, activation: dense.activation }
    }

    pub fn inputs(&self) -> usize {
        self.hidden.first().unwrap_or(&self.last).inputs
    }

    pub fn padded_size(&self) -> usize {
        self.last.bias.end
    }

    /// The place in the padded arrays of each parameter, in the order of the architecture's tensors.
    pub fn places(&self) -> Vec<u32> {
        let hidden = self.hidden.iter().map(|layer| (layer, 1, padded(layer.outputs)));
        let mut places = Vec::new();
        for (layer, output_stride, input_stride) in hidden.chain([(&self.last, padded(self.last.inputs), 1)]) {
            for output in 0..layer.outputs {
                let first = layer.weights.start + output * output_stride;
                places.extend((0..layer.inputs).map(|input| (first + input * input_stride) as u32));
            }
            places.extend(layer.bias.clone().take(layer.outputs).map(|place| place as u32));
        }
        places
    }

    pub fn forward(&self, isa: Isa, weights: &[f32], input: &[f32], kept: &mut Activations, scratch: &mut Scratch) {
        let rows = input.len() / padded(self.inputs());
        kept.hidden.resize_with(self.hidden.len().max(kept.hidden.len()), Buffer::default);
        let mut below = input;
        for (layer, buffer) in self.hidden.iter().zip(&mut kept.hidden) {
            let output = buffer.sized(rows * padded(layer.outputs));
            let product = Product {
                left: Left::Rows { values: below, stride: padded(layer.inputs) },
                right: &weights[layer.weights.clone()],
                inner: layer.inputs,
                width: padded(layer.outputs),
                start: Start::Bias(&weights[layer.bias.clone()]),
                finish: Finish::Activate(self.activation),
            };
            product.write(isa, &mut scratch.sparse, output);
            below = output;
        }
        let (last, bias) = (&self.last, &weights[self.last.bias.clone()]);
        kept.outputs.resize(rows * last.outputs, 0.0);
        for (output, &bias) in bias[..last.outputs].iter().enumerate() {
            kept.outputs.chunks_exact_mut(last.outputs).for_each(|row| row[output] = bias);
        }
        add_dots(isa, below, &weights[last.weights.clone()], padded(last.inputs), &mut kept.outputs);
    }

    #[expect(clippy::too_many_arguments, reason = "each buffer has another owner")]
    pub fn backward(
        &self,
        isa: Isa,
        weights: &[f32],
        input: &[f32],
        kept: &Activations,
        output_gradient: &[f32],
        Scratch { gradient, next_gradient, transposed, sparse }: &mut Scratch,
        mut sinks: Sinks,
    ) {
        assert_eq!(output_gradient.len(), kept.outputs.len(), "a head's gradient is shaped like its outputs");
        let last = &self.last;
        let rows = output_gradient.len() / last.outputs;
        let input_of = |layer: usize| if layer == 0 { input } else { &kept.hidden[layer - 1] };
        let through_below = |depth| match depth {
            0 => Finish::Nothing,
            _ => Finish::Through(self.activation, input_of(depth)),
        };

        let depth = self.hidden.len();
        if let Some(sums) = &mut sinks.parameters {
            let left = Left::Columns { values: output_gradient, stride: last.outputs };
            sum_over_rows(left, input_of(depth), rows).write(isa, sparse, &mut sums[last.weights.clone()]);
            for (output, sum) in sums[last.bias.clone()][..last.outputs].iter_mut().enumerate() {
                *sum += output_gradient[output..].iter().step_by(last.outputs).sum::<f32>();
            }
        }
        last.descent(output_gradient, last.outputs, &weights[last.weights.clone()], through_below(depth)).write(
            isa,
            sparse,
            gradient.sized(rows * padded(last.inputs)),
        );

        for (depth, layer) in self.hidden.iter().enumerate().rev() {
            let width = padded(layer.outputs);
            if let Some(sums) = &mut sinks.parameters {
                let inputs = Left::Columns { values: input_of(depth), stride: padded(layer.inputs) };
                let of_weights = &mut sums[layer.weights.clone()][..layer.inputs * width];
                sum_over_rows(inputs, gradient, rows).write(isa, sparse, of_weights);
                let ones = Left::Columns { values: &[1.0], stride: 0 };
                sum_over_rows(ones, gradient, rows).write(isa, sparse, &mut sums[layer.bias.clone()]);
            }
            if depth > 0 {
                let right = transposed.sized(layer.weights.len());
                transpose(isa, &weights[layer.weights.clone()], width, right);
                let product = layer.descent(gradient, width, right, through_below(depth));
                product.write(isa, sparse, next_gradient.sized(rows * padded(layer.inputs)));
                std::mem::swap(gradient, next_gradient);
            }
        }

        let Some(sums) = sinks.inputs else { return };
        let wanted = self.inputs() - sums.len() / rows..self.inputs();
        if let Some(first) = self.hidden.first() {
            let width = padded(first.outputs);
            add_dots(isa, gradient, &weights[first.weights.clone()][wanted.start * width..], width, sums);
        } else {
            for (sums, row) in sums.chunks_mut(wanted.len()).zip(gradient.chunks(padded(last.inputs))) {
                sums.iter_mut().zip(&row[wanted.clone()]).for_each(|(sum, gradient)| *sum += gradient);
            }
        }
    }
}

/// Adds `leftᵀ · right` to its output.
fn sum_over_rows<'a>(left: Left<'a>, right: &'a [f32], rows: usize) -> Product<'a> {
    Product { left, right, inner: rows, width: right.len() / rows, start: Start::Output, finish: Finish::Nothing }
}
