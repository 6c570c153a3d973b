//! The cache of captured graphs. A program runs eagerly until it has repeated, and is then captured and verified.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use tch::Tensor;

use super::backend::{Backend, Graph};
use super::program::{Command, Program};
use super::staging::copy_with_kernel;
use crate::engine::device::warn_of_eager_execution;

/// Eager runs before a capture. The first allocates the tape and loads the kernels, and a program that runs only a few
/// times would not repay its capture.
pub const WARM_UP_COUNT: u32 = 2;
/// Beyond this, the least recently used graph is dropped. A run has about 20 in steady use.
pub const MAX_GRAPH_COUNT: usize = 64;
const MAX_COUNTED_PROGRAMS: usize = 1024;

struct CachedGraph {
    graph: Box<dyn Graph>,
    last_launch_index: u64,
}

#[derive(Default)]
pub struct GraphCache {
    graphs: HashMap<Vec<Command>, CachedGraph>,
    eager_counts: HashMap<Vec<Command>, u32>,
    launch_count: u64,
    /// A capture or its verification has failed, so all later programs run eagerly.
    has_failed: bool,
}

impl GraphCache {
    /// Call this whenever a buffer that commands address by offset has moved.
    pub fn clear(&mut self) {
        self.graphs.clear();
        self.eager_counts.clear();
    }

    /// Replays the graph of `commands` if there is one, and returns whether there was.
    pub fn try_replay(&mut self, commands: &[Command]) -> bool {
        self.launch_count += 1;
        let Some(cached) = self.graphs.get_mut(commands) else { return false };
        cached.last_launch_index = self.launch_count;
        cached.graph.replay();
        true
    }

    /// Runs a program that has no graph, and captures it if it has repeated. `bind_program` returns that program.
    pub fn run_uncached(&mut self, backend: &mut dyn Backend, bind_program: impl Fn() -> Program) {
        let program = bind_program();
        if self.has_failed || !backend.uses_graphs() || self.count_eager_run(&program.commands) <= WARM_UP_COUNT {
            return program.execute();
        }
        self.eager_counts.remove(&program.commands);
        match run_and_capture(backend, &program, bind_program()) {
            Ok(graph) => self.insert_graph(program.commands, graph),
            Err(error) => {
                warn_of_eager_execution(&error);
                self.has_failed = true;
                self.clear();
            }
        }
    }

    fn count_eager_run(&mut self, commands: &[Command]) -> u32 {
        if self.eager_counts.len() >= MAX_COUNTED_PROGRAMS {
            self.eager_counts.clear();
        }
        let count = self.eager_counts.entry(commands.to_vec()).or_default();
        *count += 1;
        *count
    }

    fn insert_graph(&mut self, commands: Vec<Command>, graph: Box<dyn Graph>) {
        if self.graphs.len() >= MAX_GRAPH_COUNT {
            let oldest = self.graphs.values().map(|cached| cached.last_launch_index).min();
            self.graphs.retain(|_, cached| Some(cached.last_launch_index) != oldest);
        }
        self.graphs.insert(commands, CachedGraph { graph, last_launch_index: self.launch_count });
    }
}

/// Runs `program` eagerly, captures its copy `captured`, and replays that from the same state. The replay must match
/// bit for bit. Whatever the result, the state afterwards is that of the eager run.
fn run_and_capture(backend: &mut dyn Backend, program: &Program, captured: Program) -> Result<Box<dyn Graph>> {
    let state = program.list_mutable_tensors();
    let initial_state = copy_tensors(&state);
    program.execute();
    let graph = backend.capture(captured)?;

    let expected_state = copy_tensors(&state);
    restore_tensors(&state, &initial_state);
    graph.replay();
    let is_equal = state.iter().zip(&expected_state).all(|(actual, expected)| actual.equal(expected));
    if !is_equal {
        restore_tensors(&state, &expected_state);
    }
    // The graph is dropped on a mismatch, and must have finished by then.
    backend.synchronize();
    ensure!(is_equal, "a graph's first replay differs from eager execution");
    Ok(graph)
}

fn copy_tensors(tensors: &[Tensor]) -> Vec<Tensor> {
    let copies = Vec::from_iter(tensors.iter().map(Tensor::empty_like));
    restore_tensors(&copies, tensors);
    copies
}

fn restore_tensors(destinations: &[Tensor], sources: &[Tensor]) {
    for (destination, source) in destinations.iter().zip(sources) {
        copy_with_kernel(destination, source);
    }
}
