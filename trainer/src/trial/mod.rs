//! A trial: one spec with nothing left to choose, and how each of its runs is made.

mod builtin;
mod checkpoints;
#[cfg(test)]
mod device_tests;
mod job;
mod outside;
mod placement;
mod progress;
mod provenance;
mod summary;

use anyhow::Result;
pub use checkpoints::{Checkpoints, IN_BUNDLE, ResumeState};
pub use job::{Ended, Job, Saving};
pub use placement::GpuConditions;
use placement::Placement;
pub use progress::Progress;
pub use provenance::{PROCESSOR_KEY, PROJECT_SOURCES, TRAINER_SOURCES, add_facts, compute_sources, runs_project_code};
use shared::bundle::Manifest;
use shared::run::Seeds;
use shared::text::{count, printable};
pub use summary::{RunSummary, gate_lines, table, telling_output};

use crate::engine::choice::{Choice, EngineName, TorchAccess};
use crate::engine::device::Device;
use crate::spec::{Spec, Work};
use crate::system::message;

/// A spec with nothing left to choose.
pub struct Trial {
    pub spec: Spec,
    /// None for an outside command.
    pub choice: Option<Choice>,
    /// It is part of a search, so settings that prove unfit for the environment fail its runs and not the command.
    pub is_one_of_many: bool,
}

pub fn run_id(seeds: Seeds) -> String {
    format!("seed-{}", seeds.run)
}

impl Trial {
    /// Chooses the engine and the devices, and writes them into the spec so that it repeats the trial.
    pub fn resolve(spec: Spec, torch: TorchAccess) -> Result<Self> {
        Self::resolve_with_gpu(spec, torch, GpuConditions::CPU_ONLY)
    }

    /// As [`Self::resolve`], but `conditions` may let `auto` move a dense network to a GPU.
    pub fn resolve_with_gpu(mut spec: Spec, torch: TorchAccess, conditions: GpuConditions) -> Result<Self> {
        let Work::Training(training) = &mut spec.work else {
            return Ok(Self { spec, choice: None, is_one_of_many: false });
        };
        let mut choice = Choice::new(training.engine, &training.device, training.needs_torch(), torch)?;
        let is_open = training.engine == EngineName::Auto && training.device.0.is_empty();
        if is_open && choice.name() == EngineName::Fused && !matches!(torch, TorchAccess::Absent) {
            let placement = Placement::choose(training, conditions);
            choice.explanation = placement.map(|placement| placement.explain().into());
            if placement == Some(Placement::Gpu) {
                let on_gpu = Choice::new(EngineName::Torch, &training.device, None, torch)?;
                if on_gpu.device_of(0) == Device::Cpu {
                    choice.explanation = on_gpu.explanation;
                } else {
                    choice = on_gpu.with_explanation(choice.explanation);
                }
            }
        }
        (training.engine, training.device) = (choice.name(), choice.devices.clone());
        Ok(Self { spec, choice: Some(choice), is_one_of_many: false })
    }

    /// Whether every computer gives the same bits, which holds only where all the arithmetic is ours.
    pub fn is_portable(&self) -> bool {
        matches!(&self.spec.work, Work::Training(spec) if spec.engine == EngineName::Fused && spec.gymnasium.is_none())
            && self.is_repeatable()
    }

    /// False if it is known that the same seeds give other results.
    pub fn is_repeatable(&self) -> bool {
        !matches!(&self.spec.work, Work::Training(spec) if !spec.is_repeatable())
    }

    /// What its runs are made with, in words.
    pub fn means(&self) -> String {
        self.choice.as_ref().map_or_else(|| "its own command".into(), Choice::describe)
    }

    /// Says on stderr what is about to run, and on what.
    pub fn announce(&self) {
        self.choice.iter().for_each(Choice::warn_of_dropped);
        if matches!(&self.spec.work, Work::Training(spec) if spec.ends_before_meta_test()) {
            message::warn("`steps` leaves no round after `meta.test_from`, so there will be no meta-test");
        }
        let (name, seeds) = (printable(&self.spec.name), count(self.spec.seeds.len(), "seed"));
        eprintln!("Training {name} for {seeds} with {}.", self.means());
        if let Some(explanation) = self.choice.as_ref().and_then(|choice| choice.explanation.as_ref()) {
            eprintln!("{explanation}");
        }
    }

    /// As yet without runs. Ask before they are made, since a command may write into its own repository.
    pub fn manifest(&self) -> Manifest {
        provenance::manifest(self)
    }
}
