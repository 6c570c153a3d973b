//! The options that change a spec, for every command that trains.

use anyhow::Result;
use clap::ValueEnum;

use crate::engine::choice::EngineName;
use crate::engine::device::DeviceRequest;
use crate::spec::{Override, SeedList};

#[derive(clap::Args)]
#[group(skip)]
pub struct Settings {
    /// One seed [default: the spec's, else one that is drawn and recorded]
    #[arg(long, value_name = "N", conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Several seeds: 0..10 is the ten from 0 to 9; 1,5,7 is a list
    #[arg(long, value_name = "RANGE")]
    seeds: Option<SeedList>,
    /// Change a key of the spec, as in optimizer.learning_rate=1e-3; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Override>,
    /// auto takes fused unless CUDA is asked for
    #[arg(long)]
    engine: Option<EngineName>,
    /// auto, cpu, cuda or cuda:N, which must exist; or a list, of which those that exist are used
    #[arg(long)]
    device: Option<DeviceRequest>,
}

impl Settings {
    pub fn overrides(&self) -> Result<Vec<Override>> {
        let mut overrides = self.set.clone();
        if let Some(seeds) = self.seeds.clone().or(self.seed.map(|seed| SeedList(vec![seed]))) {
            overrides.push(Override::new("seeds", toml::Value::try_from(seeds)?));
        }
        let engine = self.engine.and_then(|engine| engine.to_possible_value());
        overrides.extend(engine.map(|engine| Override::new("engine", engine.get_name())));
        overrides.extend(self.device.as_ref().map(|device| Override::new("device", device.to_string())));
        Ok(overrides)
    }
}
