//! Devices, and the ways of asking for them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::system::message;

/// The key of the GPU model among a manifest's `libraries`.
pub const GPU_KEY: &str = "gpu";
/// The key of the size of cuBLAS's workspace, whose default depends on the GPU model.
pub const CUBLAS_WORKSPACE_KEY: &str = "cublas_workspace";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Cuda(usize),
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu => write!(formatter, "cpu"),
            Self::Cuda(index) => write!(formatter, "cuda:{index}"),
        }
    }
}

/// Returns the remedy if `libtorch_message` reports that device memory ran out. tch has no error codes, only this text.
pub fn explain_memory_error(libtorch_message: &str) -> Option<&'static str> {
    const MARKERS: [&str; 4] =
        ["CUDA out of memory", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED", "DEVICE_ALLOCATION_FAILED"];
    MARKERS.iter().any(|marker| libtorch_message.contains(marker)).then_some(
        "out of GPU memory; lower `replay.capacity`, the batch size or `network.hidden`, pass a lower --jobs, \
         or stop other programs on this GPU",
    )
}

/// For the torch engine, which is compiled outside this library.
pub fn print_error(text: &str) {
    message::error(&anyhow::anyhow!("{text}"));
}

/// Says that a run has stopped using CUDA graphs because of `error`.
pub fn warn_of_eager_execution(error: &anyhow::Error) {
    message::warn(&format!("CUDA graphs are disabled for this run, which continues eagerly and more slowly: {error}"));
}

/// The devices asked for, in order; none means `auto`. A single device must exist, but a list is only a preference.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct DeviceRequest(pub Vec<Device>);

impl FromStr for DeviceRequest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        if text == "auto" {
            return Ok(Self::default());
        }
        let device = |(place, name): (usize, &str)| match name.trim() {
            "cpu" => Ok(Device::Cpu),
            "cuda" => Ok(Device::Cuda(0)),
            // `cuda:0,1` is short for `cuda:0,cuda:1`.
            name => (name.strip_prefix("cuda:").or((place > 0).then_some(name)))
                .and_then(|index| index.parse().ok().map(Device::Cuda))
                .ok_or_else(|| {
                    format!("`{name}` is no device; use auto, cpu, cuda, cuda:N or a list such as cuda:0,cuda:1")
                }),
        };
        text.split(',').enumerate().map(device).collect::<Result<_, _>>().map(Self)
    }
}

impl TryFrom<String> for DeviceRequest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for DeviceRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let names: Vec<String> = self.0.iter().map(Device::to_string).collect();
        formatter.write_str(&if names.is_empty() { "auto".into() } else { names.join(",") })
    }
}

impl From<DeviceRequest> for String {
    fn from(request: DeviceRequest) -> Self {
        request.to_string()
    }
}
