//! The observation buffer on the device. Pixels are uploaded and stored as bytes.

use std::ops::Range;

use tch::{Kind, Tensor};

use super::backend::Backend;
use super::download;
use super::staging::{Span, StagingBuffer, convert_to_bytes, copy_with_kernel};
use crate::model::Store;

/// The most staging memory for frames, unless one frame is larger.
const MAX_STAGING_BYTES: usize = 4 << 20;

/// Consecutive frames collect on the host, and are uploaded together when a pass is about to read the buffer. The
/// upload is not part of a graph, since its destination changes every time.
pub struct ObservationBuffer {
    /// Shape `[capacity, frame_size]`.
    tensor: Tensor,
    frame_size: usize,
    frame_bytes: usize,
    staging: StagingBuffer,
    /// The indices of the frames in `staging`.
    pending: Range<usize>,
}

impl ObservationBuffer {
    pub fn new(backend: &dyn Backend, layout: Store) -> Self {
        let kind = if layout.bytes { Kind::Uint8 } else { Kind::Float };
        let frame_bytes = layout.width * kind.elt_size_in_bytes();
        Self {
            tensor: Tensor::empty([layout.places as i64, layout.width as i64], (kind, backend.device())),
            frame_size: layout.width,
            frame_bytes,
            staging: StagingBuffer::new(backend, (layout.places * frame_bytes).min(MAX_STAGING_BYTES).max(frame_bytes)),
            pending: 0..0,
        }
    }

    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    pub fn write_frames(&mut self, backend: &dyn Backend, first_index: usize, frames: &[f32]) {
        let is_bytes = self.frame_bytes == self.frame_size;
        for (index, frame) in (first_index..).zip(frames.chunks_exact(self.frame_size)) {
            let is_full = (self.pending.len() + 1) * self.frame_bytes > self.staging.capacity();
            if index != self.pending.end || is_full {
                self.upload_pending_frames();
                backend.synchronize();
                self.pending = index..index;
            }
            let byte_offset = self.pending.len() * self.frame_bytes;
            if is_bytes {
                let is_exact = convert_to_bytes(frame, self.staging.get_mut(Span::new::<u8>(byte_offset, frame.len())));
                if !is_exact {
                    let bytes = self.staging.get_mut::<u8>(Span::new::<u8>(byte_offset, frame.len()));
                    bytes.iter_mut().zip(frame).for_each(|(byte, &pixel)| *byte = pixel as u8);
                }
            } else {
                self.staging.get_mut(Span::new::<f32>(byte_offset, frame.len())).copy_from_slice(frame);
            }
            self.pending.end += 1;
        }
    }

    /// Enqueues the upload. The caller must synchronise before the next `write_frames`.
    pub fn upload_pending_frames(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        let destination = self.tensor.narrow(0, self.pending.start as i64, self.pending.len() as i64);
        let source = self.staging.tensor().narrow(0, 0, (self.pending.len() * self.frame_bytes) as i64);
        copy_with_kernel(&destination, &source.view_dtype(self.tensor.kind()).view_as(&destination));
        self.pending.start = self.pending.end;
    }

    pub fn read_frames(&mut self, backend: &dyn Backend, indices: Range<usize>) -> Vec<f32> {
        self.upload_pending_frames();
        backend.synchronize();
        let frames = self.tensor.narrow(0, indices.start as i64, indices.len() as i64);
        download(&frames.to_device(tch::Device::Cpu).to_kind(Kind::Float))
    }
}
