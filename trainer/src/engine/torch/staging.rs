//! Host buffers at fixed addresses, through which a program's inputs and outputs pass.
//!
//! Invariant: the host touches a buffer only while the stream is idle. `CommandQueue` synchronises after every launch.

#![allow(unsafe_code)]

use bytemuck::Pod;
use tch::kind::Element;
use tch::{Kind, Tensor};

use super::backend::Backend;

/// cuBLAS selects kernels by the alignment of their operands, so every span gets the largest that it distinguishes.
/// Results then do not depend on what else was staged.
const ALIGNMENT: usize = 256;
const MIN_CAPACITY: usize = 256 << 10;

/// An array in a staging buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    byte_offset: usize,
    pub length: usize,
    kind: Kind,
}

impl Span {
    pub fn new<T: Element>(byte_offset: usize, length: usize) -> Self {
        Self { byte_offset, length, kind: T::KIND }
    }

    /// The same array, for a buffer that begins at `byte_offset` of the current one.
    pub fn relative_to(self, byte_offset: usize) -> Self {
        Self { byte_offset: self.byte_offset - byte_offset, ..self }
    }

    /// Returns the array within the byte tensor `buffer`.
    pub fn view(self, buffer: &Tensor) -> Tensor {
        let byte_count = self.length * self.kind.elt_size_in_bytes();
        buffer.narrow(0, self.byte_offset as i64, byte_count as i64).view_dtype(self.kind)
    }
}

/// A bump allocator over memory that the device can address.
pub struct StagingBuffer {
    tensor: Tensor,
    address: usize,
    capacity: usize,
    used_bytes: usize,
}

impl StagingBuffer {
    pub fn new(backend: &dyn Backend, min_capacity: usize) -> Self {
        let capacity = min_capacity.max(MIN_CAPACITY).next_power_of_two();
        let tensor = backend.allocate_host_buffer(capacity);
        Self { address: tensor.data_ptr() as usize, tensor, capacity, used_bytes: 0 }
    }

    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    pub fn view_used_bytes(&self) -> Tensor {
        self.tensor.narrow(0, 0, self.used_bytes as i64)
    }

    /// Undoes the latest `allocate`, which returned `span`.
    pub fn free_last(&mut self, span: Span) {
        self.used_bytes = span.byte_offset;
    }

    pub fn clear(&mut self) {
        self.used_bytes = 0;
    }

    /// Appends an uninitialised array of `length` elements. The buffer moves if it is too small.
    pub fn allocate<T: Element>(&mut self, backend: &dyn Backend, length: usize) -> Span {
        let span = Span::new::<T>(self.used_bytes, length);
        let used_bytes = self.used_bytes + (length * size_of::<T>()).next_multiple_of(ALIGNMENT);
        if used_bytes > self.capacity {
            let mut larger = Self::new(backend, used_bytes);
            let contents = Span::new::<u8>(0, self.used_bytes);
            larger.get_mut::<u8>(contents).copy_from_slice(self.get_mut(contents));
            *self = larger;
        }
        self.used_bytes = used_bytes;
        span
    }

    pub fn get_mut<T: Element + Pod>(&mut self, span: Span) -> &mut [T] {
        assert_eq!(span.kind, T::KIND);
        // SAFETY: `tensor` owns `capacity` bytes at `address`, and the stream is idle (see the module's invariant).
        let bytes = unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, self.capacity) };
        bytemuck::cast_slice_mut(&mut bytes[span.byte_offset..][..span.length * size_of::<T>()])
    }
}

/// Copies `source` to `destination` with a kernel. `copy_` would use the copy engine, whose hand-over to the next
/// kernel takes longer than these small transfers. A maximum with the type's least value changes nothing, NaN included.
pub fn copy_with_kernel(destination: &Tensor, source: &Tensor) {
    let _ = match source.kind() {
        Kind::Float => source.clamp_min_out(destination, f64::NEG_INFINITY),
        Kind::Int => source.clamp_min_out(destination, i64::from(i32::MIN)),
        Kind::Uint8 => source.clamp_min_out(destination, 0),
        kind => unreachable!("no buffer holds {kind:?}"),
    };
}

/// Converts `pixels`, which are integers from 0 to 255, to `bytes`. Returns whether every one was.
pub fn convert_to_bytes(pixels: &[f32], bytes: &mut [u8]) -> bool {
    // Adding 2^23 leaves such an integer in the low bits of the mantissa. Unlike `as u8`, this vectorises.
    const MANTISSA_SHIFT: f32 = (1 << 23) as f32;
    let mut differing_bits = 0;
    for (byte, &pixel) in bytes.iter_mut().zip(pixels) {
        *byte = (pixel + MANTISSA_SHIFT).to_bits() as u8;
        differing_bits |= f32::from(*byte).to_bits() ^ pixel.to_bits();
    }
    differing_bits == 0
}
