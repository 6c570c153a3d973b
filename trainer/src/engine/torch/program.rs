//! The commands between two waits of the host, bound to their buffers. A program is what one graph captures.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use tch::{Kind, Tensor};

use super::parameters::ParameterArena;
use super::pass::{BackwardPass, ForwardPass};
use super::plan::PassPlan;
use super::staging::{Span, copy_with_kernel};
use super::tape::{BufferSequence, SharedTape};
use crate::model::{Group, Optimizer, Part};

/// One engine call. It holds everything that selects a kernel or an address, and no value that changes between
/// updates: those are staged. So a list of commands is the key of its graph.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Command {
    Forward {
        plan: Arc<PassPlan>,
        /// None for inference.
        tape: Option<SharedTape>,
        /// The staging offset that the plan's spans are relative to.
        byte_offset: usize,
        results: Span,
    },
    Backward {
        plan: Arc<PassPlan>,
        tape: SharedTape,
        head_gradients: Span,
        /// By network index.
        is_trainable: Vec<bool>,
        /// The last columns of each row.
        input_gradient: Option<Span>,
        coefficient_gradients: Vec<(Group, Span)>,
    },
    SumSquaredGradients {
        range: Range<usize>,
        result: Span,
    },
    ScaleGradients {
        range: Range<usize>,
        factor: Span,
    },
    ZeroGradients {
        range: Range<usize>,
    },
    Step {
        range: Range<usize>,
        optimizer: OptimizerKey,
        scalars: Span,
    },
    PolyakUpdate {
        target: Range<usize>,
        source: Range<usize>,
        tau_bits: u32,
    },
}

/// An optimiser's constants, which are validated and so never NaN.
#[derive(Clone, Copy, PartialEq)]
pub struct OptimizerKey(pub Optimizer);

impl Eq for OptimizerKey {}

impl Hash for OptimizerKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(&self.0).hash(state);
    }
}

pub struct Program {
    pub commands: Vec<Command>,
    pub arena: ParameterArena,
    pub observations: Tensor,
    /// The staged bytes in use, on the host.
    pub host_inputs: Tensor,
    /// At least as many bytes on the device.
    pub device_inputs: Tensor,
    /// The bytes that the commands' results take, on the host.
    pub outputs: Tensor,
}

impl Program {
    /// Enqueues the operations on the calling thread's stream. It never waits for the device, so it can be captured.
    pub fn execute(&self) {
        let byte_count = self.host_inputs.size()[0];
        let inputs = self.device_inputs.narrow(0, 0, byte_count);
        if byte_count > 0 {
            copy_with_kernel(&inputs.view_dtype(Kind::Int), &self.host_inputs.view_dtype(Kind::Int));
        }
        for command in &self.commands {
            self.execute_command(command, &inputs);
        }
    }

    fn execute_command(&self, command: &Command, inputs: &Tensor) {
        let arena = &self.arena;
        match command {
            Command::Forward { plan, tape, byte_offset, results } => {
                let inputs = &inputs.slice(0, *byte_offset as i64, None, 1);
                let run = |buffers: &mut BufferSequence| {
                    buffers.rewind();
                    let pass = ForwardPass { arena, observations: &self.observations, inputs, buffers };
                    pass.run(plan, &results.view(&self.outputs))
                };
                match tape.as_ref().map(SharedTape::lock) {
                    Some(mut tape) => tape.saved = Some(run(&mut tape.buffers)),
                    None => drop(run(&mut BufferSequence::new(inputs.device()))),
                }
            }
            Command::Backward { plan, tape, head_gradients, is_trainable, input_gradient, coefficient_gradients } => {
                let tape = tape.lock();
                let saved = tape.saved.as_ref().expect("the forward pass has run");
                let coefficient_gradients =
                    coefficient_gradients.iter().map(|(group, span)| (*group, span.view(&self.outputs))).collect();
                let pass = BackwardPass { arena, ones: &tape.ones, is_trainable, coefficient_gradients };
                let gradient = pass.run(plan, saved, &head_gradients.view(inputs), input_gradient.is_some());
                if let Some((span, gradient)) = input_gradient.zip(gradient) {
                    let column_count = (span.length / plan.row_count) as i64;
                    let output = span.view(&self.outputs).view([-1, column_count]);
                    copy_with_kernel(&output, &gradient.narrow(1, -column_count, column_count));
                }
            }
            Command::SumSquaredGradients { range, result } => {
                let gradients = arena.view_range(Part::Gradients, range);
                copy_with_kernel(&result.view(&self.outputs), &gradients.dot(&gradients).view([1]));
            }
            Command::ScaleGradients { range, factor } => {
                let _ = arena.view_range(Part::Gradients, range).g_mul_(&factor.view(inputs));
            }
            Command::ZeroGradients { range } => drop(arena.view_range(Part::Gradients, range).fill_(0)),
            Command::Step { range, optimizer, scalars } => {
                arena.step_optimizer(range, optimizer.0, &scalars.view(inputs))
            }
            Command::PolyakUpdate { target, source, tau_bits } => {
                let source = arena.view_range(Part::Weights, source);
                let _ = arena.view_range(Part::Weights, target).lerp_(&source, f64::from(f32::from_bits(*tau_bits)));
            }
        }
    }

    /// Returns every tensor that `execute` may write and that a later program or the host may read, as bits.
    pub fn list_mutable_tensors(&self) -> Vec<Tensor> {
        let mut tensors = vec![self.arena.tensor.shallow_clone(), self.outputs.shallow_clone()];
        for command in &self.commands {
            if let Command::Forward { tape: Some(tape), .. } = command {
                tensors.extend(tape.lock().buffers.buffers.iter().map(Tensor::shallow_clone));
            }
        }
        tensors.iter().filter(|tensor| tensor.numel() > 0).map(|tensor| tensor.view_dtype(Kind::Int)).collect()
    }
}
