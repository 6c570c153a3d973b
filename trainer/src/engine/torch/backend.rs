//! What differs between devices: streams, host-visible memory and graph capture.

use anyhow::Result;
use tch::{Device, Kind, Tensor};

use super::program::Program;

/// A captured [`Program`].
pub trait Graph: Send {
    /// Enqueues the program's operations on the stream that captured them.
    fn replay(&self);
}

/// One in-order stream of operations on one device.
pub trait Backend: Send {
    fn device(&self) -> Device;

    /// Whether programs are captured. They then need shapes that do not depend on the data.
    fn uses_graphs(&self) -> bool;

    /// Makes this the stream of the calling thread. An engine may move between threads.
    fn bind_thread(&self) {}

    /// Blocks until all enqueued operations have finished.
    fn synchronize(&self) {}

    /// Allocates `byte_count` bytes that both the host and the device's kernels can address.
    fn allocate_host_buffer(&self, byte_count: usize) -> Tensor {
        Tensor::zeros([byte_count as i64], (Kind::Uint8, Device::Cpu))
    }

    /// Records `program` without running it. The graph owns it, and so keeps every buffer that it addresses alive.
    fn capture(&mut self, program: Program) -> Result<Box<dyn Graph>>;
}

/// The CPU. Graphs gain nothing here, so only tests enable them.
pub struct CpuBackend {
    pub uses_graphs: bool,
}

impl Backend for CpuBackend {
    fn device(&self) -> Device {
        Device::Cpu
    }

    fn uses_graphs(&self) -> bool {
        self.uses_graphs
    }

    fn capture(&mut self, program: Program) -> Result<Box<dyn Graph>> {
        Ok(Box::new(program))
    }
}

/// Like a CUDA graph, this replays the commands and buffers of its capture, so a wrong key or a stale buffer gives a
/// wrong result on the CPU too.
impl Graph for Program {
    fn replay(&self) {
        self.execute();
    }
}
