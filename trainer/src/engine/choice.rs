//! Choosing the engine and the devices for a trial.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use shared::run::Facts;

use super::device::{Device, DeviceRequest};
use super::fused::{Fused, Isa};
use crate::model::Engine;
use crate::system::message;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum EngineName {
    #[default]
    Auto,
    Fused,
    Torch,
}

/// The torch engine, without its types, so that code which only chooses it does not link libtorch.
#[derive(Clone, Copy)]
pub struct Torch {
    pub version: &'static str,
    pub cuda_devices: fn() -> usize,
    /// The GPU model and the CUDA and cuDNN versions, by device index.
    pub describe_cuda_device: fn(usize) -> Result<Facts>,
    /// The devices counted are those that a cluster's task will have.
    pub is_on_cluster: bool,
    pub engine: fn(Device) -> Box<dyn Engine>,
}

#[cfg(test)]
impl Torch {
    /// Enough to choose devices, but not to use one.
    pub fn create_mock(cuda_devices: fn() -> usize) -> Self {
        Self {
            is_on_cluster: false,
            version: "0",
            cuda_devices,
            describe_cuda_device: |_| unreachable!("choosing describes no device"),
            engine: |_| unreachable!("choosing builds no engine"),
        }
    }
}

/// Where this process can find the torch engine.
#[derive(Clone, Copy)]
pub enum TorchAccess {
    Linked(Torch),
    /// In `trainer-torch`, beside this binary.
    Sibling,
    Absent,
}

/// Not a failure: `main` answers it by running the same command line in `trainer-torch`. So every choice must be made
/// before anything is printed or written.
#[derive(Debug, thiserror::Error)]
#[error("this needs the torch engine")]
pub struct NeedsTorch;

#[derive(Clone)]
pub struct Choice {
    /// None for the fused engine.
    torch: Option<Torch>,
    isa: Isa,
    /// Never empty. Runs take them in turn.
    pub devices: DeviceRequest,
    /// The devices that were asked for in vain, and why.
    dropped: Option<String>,
    /// Why `--device auto` chose these devices, as a sentence.
    pub explanation: Option<String>,
}

impl Choice {
    /// `needs_torch` is the key of the spec, if any, that the fused engine cannot serve.
    pub fn new(
        engine: EngineName,
        request: &DeviceRequest,
        needs_torch: Option<&str>,
        access: TorchAccess,
    ) -> Result<Self> {
        let engine = match (engine, needs_torch) {
            (EngineName::Fused, Some(key)) => {
                bail!("the fused engine has dense networks only, and no `{key}`; pass --engine auto")
            }
            (_, Some(_)) => EngineName::Torch,
            (_, None) => engine,
        };
        let wants_cuda = request.0.iter().any(|device| *device != Device::Cpu);
        let torch = match (engine, access) {
            (EngineName::Fused, _) => None,
            (EngineName::Auto, _) if !wants_cuda => None,
            (_, TorchAccess::Linked(torch)) => Some(torch),
            (_, TorchAccess::Sibling) => bail!(NeedsTorch),
            (EngineName::Auto, TorchAccess::Absent) => None,
            (EngineName::Torch, TorchAccess::Absent) => {
                bail!("{} needs the torch engine, and {NO_TORCH}", needs_torch.unwrap_or("this"))
            }
        };
        let gpus = torch.map_or(0, |torch| (torch.cuda_devices)());
        let why = match (torch, engine) {
            (Some(torch), _) if torch.is_on_cluster => "a task has only cuda:0, and that only with --gpus".into(),
            (Some(_), _) => format!("libtorch finds {}", shared::text::count(gpus, "CUDA device")),
            (None, EngineName::Fused) => "the fused engine runs on the CPU only".into(),
            (None, _) => format!("CUDA needs the torch engine, and {NO_TORCH}"),
        };
        let exists = |device: &Device| !matches!(*device, Device::Cuda(index) if index >= gpus);
        let (mut devices, missing): (Vec<Device>, Vec<Device>) = request.0.iter().copied().partition(exists);
        let missing = DeviceRequest(missing);
        if request.0.len() == 1 && devices.is_empty() {
            bail!("cannot use {missing}: {why}; pass --device cpu, or a list such as {missing},cpu to fall back");
        }
        if devices.is_empty() {
            devices.push(if request.0.is_empty() && gpus > 0 { Device::Cuda(0) } else { Device::Cpu });
        }
        let devices = DeviceRequest(devices);
        let dropped = (!missing.0.is_empty()).then(|| format!("dropped {missing}, since {why}; using {devices}"));
        let explanation = (request.0.is_empty() && torch.is_some()).then(|| match (gpus, needs_torch) {
            (0, _) => format!("The CPU was chosen because {why}."),
            (_, Some(key)) => format!("The GPU was chosen because `{key}` needs the torch engine, which prefers it."),
            (_, None) => "The GPU was chosen because the torch engine prefers it.".into(),
        });
        Ok(Self { torch, isa: Isa::detect()?, devices, dropped, explanation })
    }

    pub fn with_explanation(self, explanation: Option<String>) -> Self {
        Self { explanation, ..self }
    }

    pub fn warn_of_dropped(&self) {
        self.dropped.iter().for_each(|dropped| message::warn(dropped));
    }

    pub fn name(&self) -> EngineName {
        if self.torch.is_some() { EngineName::Torch } else { EngineName::Fused }
    }

    pub fn label(&self) -> &'static str {
        if self.torch.is_some() { "torch" } else { "fused" }
    }

    pub fn describe(&self) -> String {
        let detail = self.torch.map_or_else(|| self.isa.name().into(), |torch| format!("libtorch {}", torch.version));
        format!("the {} engine ({detail}) on {}", self.label(), self.devices)
    }

    /// The libraries that shape the results. The fused engine relies on none.
    pub fn libraries(&self) -> Facts {
        self.torch.iter().map(|torch| ("libtorch".into(), torch.version.into())).collect()
    }

    /// The platform facts of `device`. Call it where the run executes: a cluster's nodes differ from the submitter.
    pub fn describe_device(&self, device: Device) -> Result<Facts> {
        match (self.torch, device) {
            (Some(torch), Device::Cuda(index)) => (torch.describe_cuda_device)(index),
            _ => Ok(Facts::new()),
        }
    }

    pub fn device_of(&self, run: usize) -> Device {
        self.devices.0[run % self.devices.0.len()]
    }

    pub fn engine(&self, device: Device) -> Box<dyn Engine> {
        self.torch.map_or_else(|| Box::new(Fused::new(self.isa)) as _, |torch| (torch.engine)(device))
    }
}

const NO_TORCH: &str = "`trainer-torch` is not beside `trainer`; use Lockstep's full archive, or in a checkout run \
                        `./x install` (docs/building.md)";

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(engine: EngineName, request: &str, cuda_devices: fn() -> usize) -> Result<Choice> {
        let torch = Torch::create_mock(cuda_devices);
        Choice::new(engine, &request.parse().unwrap(), None, TorchAccess::Linked(torch))
    }

    #[test]
    fn auto_takes_the_fused_engine_unless_cuda_is_asked_for() {
        for (engine, request, label, devices) in [
            (EngineName::Auto, "auto", "fused", "cpu"),
            (EngineName::Auto, "cpu", "fused", "cpu"),
            (EngineName::Auto, "cuda", "torch", "cuda:0"),
            (EngineName::Torch, "auto", "torch", "cuda:0"),
            (EngineName::Torch, "cuda:1,0", "torch", "cuda:1,cuda:0"),
        ] {
            let choice = choose(engine, request, || 2).unwrap();
            assert_eq!((choice.label(), choice.devices.to_string().as_str(), choice.dropped), (label, devices, None));
        }
    }

    #[test]
    fn a_list_drops_missing_devices_by_name_and_a_single_one_must_exist() {
        let some = choose(EngineName::Auto, "cuda:3,cuda:0", || 1).unwrap();
        assert_eq!(some.dropped.unwrap(), "dropped cuda:3, since libtorch finds 1 CUDA device; using cuda:0");
        assert_eq!(choose(EngineName::Auto, "cuda:0,cuda:1", || 0).unwrap().devices.0, [Device::Cpu]);
        assert!(choose(EngineName::Auto, "cuda", || 0).is_err());
        assert!(choose(EngineName::Auto, "cuda:1", || 1).is_err());
        assert!(choose(EngineName::Fused, "cuda", || 1).is_err());
    }
}
