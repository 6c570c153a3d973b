//! Declarations of the functions in `shim.cpp`, and wrappers of those that need no CUDA.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use anyhow::{Result, bail};
use tch::Tensor;

/// Null, or an error message that is valid until the next call on the same thread.
#[repr(transparent)]
#[must_use]
pub struct Status(*const c_char);

impl Status {
    pub fn into_result(self) -> Result<()> {
        if self.0.is_null() {
            return Ok(());
        }
        // SAFETY: the shim returns a null-terminated string.
        bail!("{}", unsafe { CStr::from_ptr(self.0) }.to_string_lossy())
    }

    /// Panics on an error, as tch does for libtorch's.
    #[track_caller]
    pub fn assert_ok(self) {
        if let Err(error) = self.into_result() {
            panic!("{error}");
        }
    }
}

unsafe extern "C" {
    pub safe fn lockstep_enable_determinism() -> Status;
    fn lockstep_addmm_relu(
        output: *mut c_void,
        bias: *const c_void,
        left: *const c_void,
        right: *const c_void,
    ) -> Status;
    fn lockstep_convolution_backward(
        output_gradient: *const c_void,
        input: *const c_void,
        weight: *const c_void,
        stride: i64,
        mask: &[bool; 3],
        gradients: &mut [*mut c_void; 3],
    ) -> Status;
    pub fn lockstep_describe_device(
        device: c_int,
        name: *mut u8,
        name_capacity: usize,
        cuda_version: &mut c_int,
        cudnn_version: &mut c_int,
        cublas_workspace_bytes: &mut usize,
    ) -> Status;
    pub safe fn lockstep_measure_free_memory(device: c_int, free_bytes: &mut usize) -> Status;
    pub safe fn lockstep_create_stream(device: c_int, stream: &mut usize) -> Status;
    pub fn lockstep_set_stream(device: c_int, stream: usize) -> Status;
    pub fn lockstep_synchronize_stream(stream: usize) -> Status;
    pub safe fn lockstep_allocate_pinned(device: c_int, byte_count: i64, tensor: &mut *mut c_void) -> Status;
    pub fn lockstep_begin_pool(device: c_int, stream: usize, pool: &mut u64) -> Status;
    pub fn lockstep_end_pool(device: c_int, pool: u64) -> Status;
    pub fn lockstep_release_pool(device: c_int, pool: u64) -> Status;
    pub fn lockstep_begin_capture(stream: usize) -> Status;
    pub fn lockstep_end_capture(stream: usize, executable: &mut usize) -> Status;
    pub fn lockstep_launch_graph(executable: usize, stream: usize) -> Status;
    pub fn lockstep_destroy_graph(executable: usize) -> Status;
}

/// Writes `relu(bias + left · right)` to `output`, in one kernel where cuBLAS has one.
pub fn compute_addmm_relu(output: &mut Tensor, bias: &Tensor, left: &Tensor, right: &Tensor) {
    let [bias, left, right] = [bias, left, right].map(|tensor| tensor.as_ptr().cast());
    // SAFETY: tch's pointers are to `at::Tensor`.
    unsafe { lockstep_addmm_relu(output.as_mut_ptr().cast(), bias, left, right) }.assert_ok();
}

/// Returns the gradients of the input, the weight and the bias of an unpadded convolution. Those that `mask` does not
/// select are undefined tensors.
pub fn compute_convolution_gradients(
    output_gradient: &Tensor,
    input: &Tensor,
    weight: &Tensor,
    stride: i64,
    mask: [bool; 3],
) -> [Tensor; 3] {
    let [output_gradient, input, weight] = [output_gradient, input, weight].map(|tensor| tensor.as_ptr().cast());
    let mut gradients = [null_mut(); 3];
    // SAFETY: tch's pointers are to `at::Tensor`, and on success the shim allocates three, which tch then owns.
    unsafe {
        lockstep_convolution_backward(output_gradient, input, weight, stride, &mask, &mut gradients).assert_ok();
        gradients.map(|gradient| Tensor::from_ptr(gradient.cast()))
    }
}
