//! What a parameter group computes, the shapes of its tensors, and its first weights.

use serde::{Deserialize, Serialize};

use super::orthogonal::orthogonal;
use crate::numerics::random::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    Tanh,
    Relu,
}

/// A stack of linear layers with an activation between them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dense {
    /// The inputs, each hidden layer, then the outputs.
    pub widths: Vec<usize>,
    pub activation: Activation,
    /// The last layer is activated too, as in a trunk that feeds other groups.
    pub activate_output: bool,
    /// The scale of the last layer's first weights. The other layers have √2.
    pub output_gain: f32,
}

impl Dense {
    pub fn new(inputs: usize, hidden: &[usize], outputs: usize, activation: Activation, output_gain: f32) -> Self {
        Self { widths: [&[inputs], hidden, &[outputs]].concat(), activation, activate_output: false, output_gain }
    }
}

/// Convolutions without padding, each followed by ReLU. The last one's output is flattened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Convolutions {
    /// Channels, height and width.
    pub input: [usize; 3],
    /// The filters, the kernel's side and the stride of each.
    pub layers: Vec<[usize; 3]>,
    /// What the input is multiplied by first.
    pub scale: f32,
}

impl Convolutions {
    /// None if a kernel is larger than what reaches it.
    pub fn outputs(&self) -> Option<usize> {
        let through = |[_, height, width]: [usize; 3], &[filters, kernel, stride]: &[usize; 3]| {
            Some([filters, height.checked_sub(kernel)? / stride + 1, width.checked_sub(kernel)? / stride + 1])
        };
        Some(self.layers.iter().try_fold(self.input, through)?.iter().product())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Architecture {
    Dense(Dense),
    Convolutions(Convolutions),
    /// One gated recurrent layer, with PyTorch's gate order.
    Gru {
        inputs: usize,
        width: usize,
    },
    /// Free numbers that a loss reads directly, such as log standard deviations.
    Vector {
        length: usize,
        initial: f32,
    },
}

/// One tensor of a group, named and shaped as in PyTorch.
pub struct TensorShape {
    pub name: String,
    pub dimensions: Vec<usize>,
}

impl TensorShape {
    pub fn size(&self) -> usize {
        self.dimensions.iter().product()
    }
}

impl Architecture {
    /// A group's numbers cross the engine's boundary as these tensors, row by row and end to end.
    pub fn tensors(&self) -> Vec<TensorShape> {
        let shape = |name: &str, dimensions: &[usize]| TensorShape { name: name.into(), dimensions: dimensions.into() };
        match *self {
            Self::Dense(ref dense) => (dense.widths.windows(2).enumerate())
                .flat_map(|(layer, pair)| {
                    [
                        shape(&format!("{layer}.weight"), &[pair[1], pair[0]]),
                        shape(&format!("{layer}.bias"), &pair[1..]),
                    ]
                })
                .collect(),
            Self::Convolutions(Convolutions { input: [mut channels, ..], ref layers, .. }) => {
                (layers.iter().enumerate())
                    .flat_map(|(layer, &[filters, kernel, _])| {
                        let weight = [filters, std::mem::replace(&mut channels, filters), kernel, kernel];
                        [shape(&format!("{layer}.weight"), &weight), shape(&format!("{layer}.bias"), &[filters])]
                    })
                    .collect()
            }
            Self::Gru { inputs, width } => vec![
                shape("weight_ih", &[3 * width, inputs]),
                shape("weight_hh", &[3 * width, width]),
                shape("bias_ih", &[3 * width]),
                shape("bias_hh", &[3 * width]),
            ],
            Self::Vector { length, .. } => vec![shape("value", &[length])],
        }
    }

    pub fn size(&self) -> usize {
        self.tensors().iter().map(TensorShape::size).sum()
    }

    /// Orthogonal matrices and zero biases, each tensor from the stream of its index.
    pub fn initial_weights(&self, stream_of: impl Fn(u64) -> Stream) -> Vec<f32> {
        let tensors = self.tensors();
        let mut weights = Vec::with_capacity(self.size());
        for (index, tensor) in tensors.iter().enumerate() {
            let gain = match self {
                Self::Vector { initial, .. } => return vec![*initial; tensor.size()],
                Self::Dense(dense) if index + 2 == tensors.len() => f64::from(dense.output_gain),
                Self::Dense(_) | Self::Convolutions(_) => std::f64::consts::SQRT_2,
                Self::Gru { .. } => 1.0,
            };
            match tensor.dimensions[..] {
                [rows, _, ..] => weights.extend(orthogonal(rows, tensor.size() / rows, gain, stream_of(index as u64))),
                _ => weights.resize(weights.len() + tensor.size(), 0.0),
            }
        }
        weights
    }
}
