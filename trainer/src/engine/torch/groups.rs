//! Which parameter groups are on the device, and which stay on the host.

use std::sync::Arc;

use super::parameters::NetworkLayout;
use crate::engine::fused::{Fused, Isa};
use crate::model::{Architecture, Engine, Group};

#[derive(Clone, Copy)]
pub enum GroupLocation {
    /// A network, by its index in the device's arena.
    Device(usize),
    /// A free vector, by its group in [`GroupTable::vectors`].
    Host(Group),
}

pub struct GroupTable {
    /// By group.
    pub locations: Vec<GroupLocation>,
    /// By network index.
    pub layouts: Vec<Arc<NetworkLayout>>,
    /// Losses run on the host and read vectors such as log-std and temperature in every update, so the fused engine
    /// holds and steps them.
    pub vectors: Fused,
}

impl GroupTable {
    pub fn new() -> Self {
        let isa = Isa::detect().expect("LOCKSTEP_SIMD was validated when the engine was chosen");
        Self { locations: Vec::new(), layouts: Vec::new(), vectors: Fused::new(isa) }
    }

    pub fn add_group(&mut self, architecture: &Architecture) -> GroupLocation {
        let location = if matches!(architecture, Architecture::Vector { .. }) {
            self.vectors.add_group(architecture);
            GroupLocation::Host(Group(self.locations.len() - self.layouts.len()))
        } else {
            let offset = self.layouts.last().map_or(0, |layout| layout.range.end);
            self.layouts.push(Arc::new(NetworkLayout::new(architecture, offset)));
            GroupLocation::Device(self.layouts.len() - 1)
        };
        self.locations.push(location);
        location
    }

    pub fn get_network_index(&self, group: Group) -> usize {
        let GroupLocation::Device(index) = self.locations[group.0] else { panic!("{group:?} is not a network") };
        index
    }

    pub fn get_vector(&self, group: Group) -> Group {
        let GroupLocation::Host(vector) = self.locations[group.0] else { panic!("{group:?} is not a vector") };
        vector
    }
}
