//! The CUDA backend: one stream per engine, pinned host memory, and CUDA graphs.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, RwLock};
use std::thread::{self, ThreadId};

use anyhow::Result;
use shared::run::Facts;
use tch::{Device, Tensor};

use super::backend::{Backend, Graph};
use super::panics::catch_libtorch_error;
use super::program::Program;
use super::shim::*;
use crate::engine::device::{CUBLAS_WORKSPACE_KEY, GPU_KEY};
use crate::model::{MemoryBudget, Reservation};

/// By device index, each with the thread that last used it. libtorch never frees the cuBLAS workspace of a pair of a
/// thread and a stream, so streams are reused, by the same thread if possible.
static IDLE_STREAMS: Mutex<BTreeMap<c_int, Vec<(ThreadId, usize)>>> = Mutex::new(BTreeMap::new());
/// By device index.
static MEMORY_BUDGETS: Mutex<BTreeMap<c_int, Arc<MemoryBudget>>> = Mutex::new(BTreeMap::new());
/// Captures share it. Emptying libtorch's cache, which is an error during any capture, takes it exclusively.
static CAPTURE_LOCK: RwLock<()> = RwLock::new(());

pub struct CudaBackend {
    device_index: c_int,
    /// A `cudaStream_t` that no other backend holds.
    stream: usize,
    /// The ID of the memory pool for the temporaries of all graphs, or 0. They can share it because they run in one
    /// stream and no temporary outlives its program.
    pool: u64,
    pool_reference_count: usize,
}

fn take_idle_stream(device_index: c_int) -> Option<usize> {
    let mut idle_streams = IDLE_STREAMS.lock().expect("no holder panics");
    let streams = idle_streams.get_mut(&device_index).filter(|streams| !streams.is_empty())?;
    let index = streams.iter().position(|&(thread_id, _)| thread_id == thread::current().id()).unwrap_or(0);
    Some(streams.remove(index).1)
}

impl CudaBackend {
    pub fn new(device_index: usize) -> Self {
        let device_index = device_index as c_int;
        let stream = take_idle_stream(device_index).unwrap_or_else(|| {
            let mut stream = 0;
            lockstep_create_stream(device_index, &mut stream).assert_ok();
            stream
        });
        Self { device_index, stream, pool: 0, pool_reference_count: 0 }
    }

    fn capture_stream(&self, program: Program) -> Result<CudaGraph> {
        // SAFETY: the stream is valid, and a capture that begins is ended whatever happens in between.
        unsafe {
            lockstep_begin_capture(self.stream).into_result()?;
            let execution = catch_libtorch_error(|| program.execute());
            let mut executable = 0;
            let graph = lockstep_end_capture(self.stream, &mut executable).into_result().map(|()| CudaGraph {
                executable,
                stream: self.stream,
                _program: program,
            });
            execution.and(graph)
        }
    }
}

impl Backend for CudaBackend {
    fn device(&self) -> Device {
        Device::Cuda(self.device_index as usize)
    }

    fn uses_graphs(&self) -> bool {
        true
    }

    fn bind_thread(&self) {
        // SAFETY: streams are never destroyed.
        unsafe { lockstep_set_stream(self.device_index, self.stream) }.assert_ok();
    }

    fn synchronize(&self) {
        // SAFETY: streams are never destroyed.
        unsafe { lockstep_synchronize_stream(self.stream) }.assert_ok();
    }

    fn allocate_host_buffer(&self, byte_count: usize) -> Tensor {
        let mut tensor = null_mut();
        lockstep_allocate_pinned(self.device_index, byte_count as i64, &mut tensor).assert_ok();
        // SAFETY: the shim has allocated an `at::Tensor`, which tch now owns.
        unsafe { Tensor::from_ptr(tensor.cast()) }
    }

    fn capture(&mut self, program: Program) -> Result<Box<dyn Graph>> {
        let _capture_guard = CAPTURE_LOCK.read();
        // SAFETY: the pool stays referenced until the backend is dropped.
        unsafe { lockstep_begin_pool(self.device_index, self.stream, &mut self.pool) }.into_result()?;
        self.pool_reference_count += 1;
        let graph = self.capture_stream(program);
        // SAFETY: allocation to this pool began above.
        unsafe { lockstep_end_pool(self.device_index, self.pool) }.assert_ok();
        Ok(Box::new(graph?))
    }
}

impl Drop for CudaBackend {
    /// Errors are ignored: this may run while a CUDA error unwinds.
    fn drop(&mut self) {
        // SAFETY: each release matches one `lockstep_begin_pool`, and no graph is replayed after this.
        unsafe {
            let _ = lockstep_synchronize_stream(self.stream);
            for _ in 0..self.pool_reference_count {
                let _ = lockstep_release_pool(self.device_index, self.pool);
            }
        }
        let mut idle_streams = IDLE_STREAMS.lock().expect("no holder panics");
        idle_streams.entry(self.device_index).or_default().push((thread::current().id(), self.stream));
    }
}

struct CudaGraph {
    /// A `cudaGraphExec_t`.
    executable: usize,
    stream: usize,
    /// Owns the buffers that the kernels address.
    _program: Program,
}

impl Graph for CudaGraph {
    fn replay(&self) {
        // SAFETY: the executable and its buffers live as long as `self`.
        unsafe { lockstep_launch_graph(self.executable, self.stream) }.assert_ok();
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: nothing else refers to the executable.
        let _ = unsafe { lockstep_destroy_graph(self.executable) };
    }
}

/// Blocks until `byte_count` bytes of device `device_index` are free of other runs' reservations.
pub fn reserve_memory(device_index: usize, byte_count: usize) -> Reservation {
    let device_index = device_index as c_int;
    let budget = MEMORY_BUDGETS.lock().expect("no holder panics").entry(device_index).or_default().clone();
    budget.reserve(byte_count, || {
        let _capture_guard = CAPTURE_LOCK.write();
        let mut free_bytes = 0;
        lockstep_measure_free_memory(device_index, &mut free_bytes).assert_ok();
        free_bytes
    })
}

/// Returns what selects the kernels on device `device_index`: its model, the CUDA and cuDNN versions, and the size of
/// cuBLAS's workspace, which `CUBLAS_WORKSPACE_CONFIG` can change.
pub fn describe_device(device_index: usize) -> Result<Facts> {
    let mut name = [0; 256];
    let mut cuda = 0;
    let mut cudnn = 0;
    let mut workspace = 0;
    let device = device_index as c_int;
    // SAFETY: the shim writes at most `name.len()` bytes.
    unsafe { lockstep_describe_device(device, name.as_mut_ptr(), name.len(), &mut cuda, &mut cudnn, &mut workspace) }
        .into_result()?;
    // CUDA encodes 1000 · major + 10 · minor, and cuDNN 9 encodes 10000 · major + 100 · minor + patch.
    Ok(Facts::from([
        (GPU_KEY.into(), CStr::from_bytes_until_nul(&name)?.to_string_lossy().into()),
        ("cuda".into(), format!("{}.{}", cuda / 1000, cuda % 1000 / 10)),
        ("cudnn".into(), format!("{}.{}.{}", cudnn / 10000, cudnn % 10000 / 100, cudnn % 100)),
        (CUBLAS_WORKSPACE_KEY.into(), format!("{} KiB", workspace >> 10)),
    ]))
}
