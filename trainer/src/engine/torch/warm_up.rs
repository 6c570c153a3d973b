//! Loads CUDA's libraries in the background, while a run starts its environments and initialises its weights.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread::JoinHandle;

use tch::{Device, Kind, Tensor};

use super::panics::catch_libtorch_error;
use super::shim::compute_convolution_gradients;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Library {
    Cublas,
    Cudnn,
}

/// The device indices and libraries whose loading has started.
static STARTED: Mutex<BTreeSet<(usize, Library)>> = Mutex::new(BTreeSet::new());

/// Joins its threads when dropped, since a process must not exit during a CUDA call.
pub struct WarmUp {
    device_index: usize,
    threads: Vec<JoinHandle<()>>,
}

impl WarmUp {
    pub fn start(device_index: usize) -> Self {
        let mut warm_up = Self { device_index, threads: Vec::new() };
        warm_up.load_library(Library::Cublas);
        warm_up
    }

    pub fn device_index(&self) -> usize {
        self.device_index
    }

    pub fn load_convolutions(&mut self) {
        self.load_library(Library::Cudnn);
    }

    fn load_library(&mut self, library: Library) {
        if !STARTED.lock().expect("no holder panics").insert((self.device_index, library)) {
            return;
        }
        let device = Device::Cuda(self.device_index);
        // An error here recurs in the run itself, which reports it.
        self.threads.push(std::thread::spawn(move || drop(catch_libtorch_error(|| call_library(library, device)))));
    }
}

fn call_library(library: Library, device: Device) {
    let matrix = Tensor::zeros([64, 64], (Kind::Float, device));
    match library {
        Library::Cublas => drop(matrix.get(0).addmm(&matrix, &matrix).mm(&matrix).sum(None)),
        Library::Cudnn => {
            let images = matrix.view([4, 4, 16, 16]);
            let weight = matrix.view([-1, 4, 4, 4]);
            let output = images.conv2d(&weight, None::<Tensor>, [2; 2], [0; 2], [1; 2], 1);
            let _ = compute_convolution_gradients(&output, &images, &weight, 2, [true; 3]);
        }
    }
}

impl Drop for WarmUp {
    fn drop(&mut self) {
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
