//! The networks that a spec's `[network]` describes.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::Sight;
use super::distribution::Distribution;
use crate::env::{ActionSpace, Image, Spaces};
use crate::model::{Architecture, Batch, Convolutions, Dense, Group, Model, Purpose, Rows, Sequences, Stage, Wiring};
use crate::spec::Network;

/// A grid of bytes with this many cells is a picture, which dense layers alone would fail on without a word.
const LEAST_PICTURE: usize = 100;
const MOST_PARAMETERS: usize = 1 << 28;

/// What all heads share: convolutions, then a GRU, each only if asked for.
pub struct Trunk<'a> {
    settings: &'a Network,
    stages: Vec<Stage>,
    /// The numbers that it gives each head.
    features: usize,
}

impl<'a> Trunk<'a> {
    pub fn add(model: &mut Model, settings: &'a Network, spaces: &Spaces) -> Result<Self> {
        let mut trunk = Self { settings, stages: Vec::new(), features: spaces.observations };
        if settings.conv.is_empty() {
            let picture = spaces.image.is_some_and(|image| image.bytes && image.height * image.width >= LEAST_PICTURE);
            ensure!(
                !picture,
                "the observations are pixels; use ppo, dqn or bc with network.conv, as the preset dqn-pong does"
            );
        } else {
            let Image { channels, height, width, bytes } = spaces
                .image
                .context("network.conv needs observations that are images: a Box of two or three dimensions")?;
            let (input, scale) = ([channels * spaces.frames, height, width], if bytes { 1.0 / 255.0 } else { 1.0 });
            let encoder = Convolutions { input, layers: settings.conv.clone(), scale };
            trunk.features = encoder.outputs().with_context(|| {
                format!("network.conv leaves nothing of a {height} by {width} image; use smaller kernels or strides")
            })?;
            trunk.stages.push(Stage::Shared(add(model, "encoder", Architecture::Convolutions(encoder))?));
        }
        if settings.gru > 0 {
            let inputs = std::mem::replace(&mut trunk.features, settings.gru);
            trunk.stages.push(Stage::Shared(add(model, "gru", Architecture::Gru { inputs, width: settings.gru })?));
        }
        Ok(trunk)
    }

    /// The same, for heads that read `count` further numbers after the observation.
    pub fn with_appended(&self, count: usize) -> Self {
        assert!(self.stages.is_empty(), "a trunk reads observations alone");
        Self { settings: self.settings, stages: Vec::new(), features: self.features + count }
    }

    /// `gain` scales the first weights of the last layer.
    pub fn add_head(&self, model: &mut Model, name: &str, outputs: usize, gain: f32) -> Result<Group> {
        self.add_layers(model, name, outputs, gain, 0..self.settings.hidden.len() + 1)
    }

    /// Adds only some layers of such a head.
    pub fn add_layers(
        &self,
        model: &mut Model,
        name: &str,
        outputs: usize,
        gain: f32,
        layers: Range<usize>,
    ) -> Result<Group> {
        let mut dense = Dense::new(self.features, &self.settings.hidden, outputs, self.settings.activation, gain);
        if layers.end <= self.settings.hidden.len() {
            (dense.activate_output, dense.output_gain) = (true, std::f32::consts::SQRT_2);
        }
        dense.widths = dense.widths[layers.start..=layers.end].into();
        add(model, name, Architecture::Dense(dense))
    }

    pub fn feeding(&self, heads: &[Group]) -> Wiring {
        Wiring { trunk: self.stages.clone(), ..Wiring::side_by_side(heads) }
    }
}

fn add(model: &mut Model, name: &str, architecture: Architecture) -> Result<Group> {
    let size = architecture.size();
    ensure!(
        size <= MOST_PARAMETERS,
        "`{name}` would have {size} weights, over the limit of {MOST_PARAMETERS}; narrow it"
    );
    Ok(model.add(name, architecture))
}

/// A frozen copy of some networks, which gives the targets that they learn toward.
pub struct Target {
    pub wiring: Wiring,
    /// Each copy, then its source.
    pairs: Vec<(Group, Group)>,
}

impl Target {
    pub fn add(model: &mut Model, source: &Wiring) -> Self {
        let (mut wiring, mut pairs) = (source.clone(), Vec::new());
        for stage in wiring.trunk.iter_mut().chain(wiring.heads.iter_mut().flatten()) {
            let Stage::Shared(group) = stage else { panic!("no algorithm with a target routes by task") };
            let copy = model.duplicate(*group, &format!("target_{}", model.name(*group)));
            model.set_frozen(copy, true);
            pairs.push((copy, std::mem::replace(group, copy)));
        }
        Self { wiring, pairs }
    }

    pub fn follow(&self, model: &mut Model, share: f32) {
        self.pairs.iter().for_each(|&(copy, source)| model.blend(copy, source, share));
    }
}

/// A policy network: logits for discrete actions, or means with free log standard deviations.
pub struct Policy {
    pub log_std: Option<Group>,
    pub wiring: Wiring,
    pub outputs: usize,
    observations: usize,
}

impl Policy {
    /// A small last layer makes the first policy nearly the same in every state.
    pub const GAIN: f32 = 0.01;

    pub fn add(model: &mut Model, trunk: &Trunk, spaces: &Spaces) -> Result<Self> {
        let policy = Self::unwired(model, trunk, spaces, 1);
        Ok(Self { wiring: trunk.feeding(&[trunk.add_head(model, "actor", policy.outputs, Self::GAIN)?]), ..policy })
    }

    /// One whose wiring still lacks its head, with this many sets of deviations.
    pub fn unwired(model: &mut Model, trunk: &Trunk, spaces: &Spaces, sets: usize) -> Self {
        let (outputs, log_std) = match &spaces.actions {
            ActionSpace::Discrete(choices) => (*choices, None),
            ActionSpace::Continuous(bounds) => {
                let (length, initial) = (sets * bounds.len(), trunk.settings.log_std_init as f32);
                (bounds.len(), Some(model.add("log_std", Architecture::Vector { length, initial })))
            }
        };
        Self { log_std, wiring: trunk.feeding(&[]), outputs, observations: spaces.observations }
    }

    pub fn distribution(&self, model: &Model) -> Distribution {
        let gaussian = |group| Distribution::gaussian(&model.weights(group), self.outputs);
        self.log_std.map_or(Distribution::Categorical(self.outputs), gaussian)
    }

    /// Shows `read` the head for one step of each environment, and renews their memories.
    pub fn look(&self, model: &mut Model, Sight { observations, tasks, memories }: Sight, read: impl FnOnce(&[f32])) {
        let sequences = Some(Sequences { first_state: memories, episode_starts: &[] });
        let batch = Batch { sequences, tasks, ..Batch::new(Rows::Host(observations), self.observations) };
        let pass = model.forward(&self.wiring, &batch, Purpose::Acting);
        read(model.head(&pass, 0));
        memories.copy_from_slice(model.last_state(&pass));
        model.close(pass);
    }

    pub fn act(&self, model: &mut Model, sight: Sight, actions: &mut [f32]) {
        let distribution = self.distribution(model);
        self.look(model, sight, |heads| distribution.modes(heads, actions));
    }
}
