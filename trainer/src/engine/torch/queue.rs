//! An engine's device state, and the commands that it has deferred.
//!
//! Commands accumulate until the host needs a result. `flush` then launches them as one program and waits for it, so
//! the stream is idle whenever the host touches a staging buffer.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use tch::kind::Element;
use tch::{Kind, Tensor};

use super::backend::Backend;
use super::cache::GraphCache;
use super::observations::ObservationBuffer;
use super::parameters::{NetworkLayout, ParameterArena};
use super::plan::{PassPlan, RowSource};
use super::program::{Command, OptimizerKey, Program};
use super::staging::{Span, StagingBuffer, convert_to_bytes};
use super::tape::SharedTape;
use crate::model::{Optimizer, Store};

/// Beyond this, tapes that are not in use are freed. SAC trains with three plans, and CQL with four.
pub const MAX_TAPE_COUNT: usize = 8;

/// Graphs are dropped before the backend that captured them: fields drop in this order.
pub struct CommandQueue {
    graphs: GraphCache,
    commands: Vec<Command>,
    tapes: HashMap<Arc<PassPlan>, SharedTape>,
    pub arena: ParameterArena,
    observations: ObservationBuffer,
    host_inputs: StagingBuffer,
    device_inputs: Tensor,
    outputs: StagingBuffer,
    pub backend: Box<dyn Backend>,
}

impl CommandQueue {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        backend.bind_thread();
        let host_inputs = StagingBuffer::new(&*backend, 0);
        Self {
            graphs: GraphCache::default(),
            commands: Vec::new(),
            tapes: HashMap::new(),
            arena: ParameterArena::new(backend.device()),
            observations: ObservationBuffer::new(&*backend, Store::default()),
            device_inputs: host_inputs.tensor().empty_like(),
            host_inputs,
            outputs: StagingBuffer::new(&*backend, 0),
            backend,
        }
    }

    pub fn uses_graphs(&self) -> bool {
        self.backend.uses_graphs()
    }

    pub fn grow_arena(&mut self, layouts: &[Arc<NetworkLayout>]) {
        self.graphs.clear();
        self.arena.grow(layouts);
    }

    pub fn open_observations(&mut self, layout: Store) {
        self.graphs.clear();
        self.observations = ObservationBuffer::new(&*self.backend, layout);
    }

    pub fn write_frames(&mut self, first_index: usize, frames: &[f32]) {
        self.observations.write_frames(&*self.backend, first_index, frames);
    }

    pub fn read_frames(&mut self, indices: Range<usize>) -> Vec<f32> {
        self.observations.read_frames(&*self.backend, indices)
    }

    /// Returns the tape that all passes of `plan` share.
    pub fn get_tape(&mut self, plan: &Arc<PassPlan>) -> SharedTape {
        if self.tapes.len() >= MAX_TAPE_COUNT && !self.tapes.contains_key(plan) {
            // Open passes and deferred commands keep theirs alive.
            self.tapes.clear();
            self.graphs.clear();
        }
        let device = self.backend.device();
        self.tapes.entry(plan.clone()).or_insert_with(|| SharedTape::new(device, plan.row_count)).clone()
    }

    pub fn get_staged_byte_count(&self) -> usize {
        self.host_inputs.used_bytes()
    }

    /// Adds `values` to the inputs of the next program.
    pub fn stage<T: Element + Pod>(&mut self, values: &[T]) -> Span {
        let span = self.allocate_input::<T>(values.len());
        self.host_inputs.get_mut(span).copy_from_slice(values);
        span
    }

    /// Stages `values` as bytes if they are pixels.
    pub fn stage_observations(&mut self, values: &[f32]) -> Span {
        if self.uses_graphs() && self.observations.tensor().kind() == Kind::Uint8 {
            let span = self.allocate_input::<u8>(values.len());
            if convert_to_bytes(values, self.host_inputs.get_mut(span)) {
                return span;
            }
            self.host_inputs.free_last(span);
        }
        self.stage(values)
    }

    fn allocate_input<T: Element>(&mut self, length: usize) -> Span {
        let capacity = self.host_inputs.capacity();
        let span = self.host_inputs.allocate::<T>(&*self.backend, length);
        if self.host_inputs.capacity() != capacity {
            self.graphs.clear();
            self.device_inputs = self.host_inputs.tensor().empty_like();
        }
        span
    }

    /// Reserves `length` floats for a result of the next program. `flush` must follow the command that writes them.
    pub fn allocate_output(&mut self, length: usize) -> Span {
        let capacity = self.outputs.capacity();
        let span = self.outputs.allocate::<f32>(&*self.backend, length);
        if self.outputs.capacity() != capacity {
            self.graphs.clear();
        }
        span
    }

    /// Valid from `flush` until the next one.
    pub fn get_output(&mut self, span: Span) -> &[f32] {
        self.outputs.get_mut(span)
    }

    pub fn push(&mut self, command: Command) {
        self.commands.push(command);
    }

    pub fn push_zero_gradients(&mut self, range: Range<usize>) {
        match self.commands.last_mut() {
            Some(Command::ZeroGradients { range: last }) if last.end == range.start => last.end = range.end,
            _ => self.push(Command::ZeroGradients { range }),
        }
    }

    pub fn push_scale_gradients(&mut self, range: Range<usize>, factor: f32) {
        if let Some(Command::ScaleGradients { range: last, factor: last_factor }) = self.commands.last_mut()
            && last.end == range.start
            && self.host_inputs.get_mut::<f32>(*last_factor) == [factor]
        {
            last.end = range.end;
            return;
        }
        let factor = self.stage(&[factor]);
        self.push(Command::ScaleGradients { range, factor });
    }

    pub fn push_step(&mut self, range: Range<usize>, optimizer: Optimizer, scalars: [f32; 2]) {
        if let Some(Command::Step { range: last, optimizer: last_optimizer, scalars: last_scalars }) =
            self.commands.last_mut()
            && last.end == range.start
            && last_optimizer.0 == optimizer
            && self.host_inputs.get_mut::<f32>(*last_scalars) == scalars
        {
            last.end = range.end;
            return;
        }
        let scalars = self.stage(&scalars);
        self.push(Command::Step { range, optimizer: OptimizerKey(optimizer), scalars });
    }

    pub fn push_polyak_update(&mut self, target: Range<usize>, source: Range<usize>, tau: f32) {
        if let Some(Command::PolyakUpdate { target: last_target, source: last_source, tau_bits }) =
            self.commands.last_mut()
            && (last_target.end, last_source.end, *tau_bits) == (target.start, source.start, tau.to_bits())
            // A joined update must not read what it writes.
            && (source.end <= last_target.start || target.end <= last_source.start)
        {
            last_target.end = target.end;
            last_source.end = source.end;
            return;
        }
        self.push(Command::PolyakUpdate { target, source, tau_bits: tau.to_bits() });
    }

    /// Runs the deferred commands, and waits for them.
    pub fn flush(&mut self) {
        let Some(last_command) = self.commands.last() else { return };
        if matches!(last_command, Command::Forward { plan, .. } if matches!(plan.rows, RowSource::Indices(_))) {
            self.observations.upload_pending_frames();
        }
        if !self.graphs.try_replay(&self.commands) {
            self.graphs.run_uncached(&mut *self.backend, || Program {
                commands: self.commands.clone(),
                arena: self.arena.shallow_clone(),
                observations: self.observations.tensor().shallow_clone(),
                host_inputs: self.host_inputs.view_used_bytes(),
                device_inputs: self.device_inputs.shallow_clone(),
                outputs: self.outputs.view_used_bytes(),
            });
        }
        self.backend.synchronize();
        self.commands.clear();
        self.host_inputs.clear();
        self.outputs.clear();
    }
}
