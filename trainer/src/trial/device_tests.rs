//! What a run records about its GPU, with a mock in place of the torch engine.

use std::path::Path;

use shared::run::{Facts, Status};

use super::{Ended, Job, Progress, Saving, Trial};
use crate::engine::choice::{Torch, TorchAccess};
use crate::engine::device::{Device, GPU_KEY};
use crate::engine::tests::fused;
use crate::model::Engine;
use crate::spec::{Document, Spec};

fn run_on_mock_gpu(create_engine: fn(Device) -> Box<dyn Engine>) -> Ended {
    let torch = Torch {
        describe_cuda_device: |index| Ok(Facts::from([(GPU_KEY.into(), format!("model {index}"))])),
        engine: create_engine,
        ..Torch::create_mock(|| 2)
    };
    let text = "algorithm = 'dqn'\nenv = 'CartPole-v1'\nsteps = 8\ndevice = 'cuda:1'\neval.every = 0";
    let spec = Spec::parse("spec", &Document::toml("spec", text), Path::new(""), &[]).unwrap();
    let trial = Trial::resolve(spec, TorchAccess::Linked(torch)).unwrap();
    Job { trial: &trial, seed: 0, turn: 0, saving: Saving::Never, logs: Path::new("") }.make(&Progress::new()).unwrap()
}

#[test]
fn run_records_the_model_of_its_own_gpu() {
    let result = run_on_mock_gpu(|_| fused());
    assert_eq!(result.status, Status::Finished);
    assert_eq!(result.libraries[GPU_KEY], "model 1");
}

#[test]
fn out_of_memory_fails_the_run_and_names_the_remedy() {
    let result = run_on_mock_gpu(|device| panic!("Torch(\"CUDA out of memory. Tried to allocate 2 GiB on {device}\")"));
    let Status::Failed { reason, .. } = result.status else { panic!("the status is {:?}", result.status) };
    assert!(reason.starts_with("out of GPU memory") && reason.contains("replay.capacity"), "{reason}");
}
