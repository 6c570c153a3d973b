//! The structure and shapes of a forward pass, without its data. Equal plans launch equal kernels.

use std::collections::BTreeMap;

use super::groups::GroupTable;
use super::queue::CommandQueue;
use super::staging::Span;
use crate::model::{Architecture, Batch, Engine, Group, Part, Purpose, Rows, Stage, Wiring};

/// One step from the input to a head. Networks are named by their index in the arena.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// `count` adjacent networks of one architecture. Several are MLPs that run as one batched product, and add a
    /// leading axis to the output.
    Networks { first_index: usize, count: usize },
    /// Each row goes through one network. `order` sorts the rows by network, and `inverse_order` undoes that.
    Routed { row_counts: Vec<(usize, usize)>, order: Span, inverse_order: Span },
    /// Each row goes through every network, and the outputs are summed with `coefficients`, shaped `[rows, networks]`.
    /// `table` is the vector that they were looked up in; without one they are one-hot.
    Mixed { networks: Vec<usize>, coefficients: Span, table: Option<MixingTable> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MixingTable {
    pub group: Group,
    /// The task of the table's first row.
    pub first_task: usize,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum RowSource {
    /// The rows themselves, as floats or bytes.
    Values(Span),
    /// Indices into the observation buffer.
    Indices(Span),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct RecurrentInput {
    pub initial_state: Span,
    /// For each row, 0 if it starts an episode and 1 otherwise.
    pub continuation_mask: Option<Span>,
}

/// Its spans are relative to the first, so that it does not depend on the commands that precede it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PassPlan {
    /// Passes that are open together have different slots, and so different tapes.
    pub slot: usize,
    pub is_training: bool,
    pub row_count: usize,
    pub rows: RowSource,
    pub appended: Option<Span>,
    pub recurrent: Option<RecurrentInput>,
    pub trunk: Vec<Node>,
    pub heads: Vec<Vec<Node>>,
}

impl PassPlan {
    /// The mixing nodes that have a table, in the order of the forward pass, with their numbers of networks.
    pub fn list_mixing_tables(&self) -> impl Iterator<Item = (MixingTable, usize)> {
        self.trunk.iter().chain(self.heads.iter().flatten()).filter_map(|node| match node {
            Node::Mixed { networks, table, .. } => Some(((*table)?, networks.len())),
            _ => None,
        })
    }
}

/// Stages the data of one batch, and describes its pass.
pub struct PassPlanner<'a> {
    pub groups: &'a GroupTable,
    pub queue: &'a mut CommandQueue,
    pub batch: &'a Batch<'a>,
    /// The staging offset of the pass's first span.
    pub byte_offset: usize,
}

impl PassPlanner<'_> {
    pub fn plan_pass(mut self, slot: usize, wiring: &Wiring, purpose: Purpose) -> PassPlan {
        let batch = self.batch;
        let rows = match batch.rows {
            Rows::Host(values) => {
                RowSource::Values(self.queue.stage_observations(values).relative_to(self.byte_offset))
            }
            Rows::Stored(indices) => RowSource::Indices(self.stage::<i32>(bytemuck::cast_slice(indices))),
        };
        let appended = (!batch.appended.is_empty()).then(|| self.stage(batch.appended));
        let recurrent = batch.sequences.filter(|sequences| !sequences.first_state.is_empty()).map(|sequences| {
            let mask: Vec<f32> = sequences.episode_starts.iter().map(|&is_start| f32::from(!is_start)).collect();
            RecurrentInput {
                initial_state: self.stage(sequences.first_state),
                continuation_mask: (!mask.is_empty()).then(|| self.stage(&mask)),
            }
        });
        let trunk = self.plan_nodes(&wiring.trunk);
        let mut heads: Vec<Vec<Node>> = wiring.heads.iter().map(|stages| self.plan_nodes(stages)).collect();
        if let Some(batched) = self.find_batched_heads(&heads).filter(|_| self.queue.uses_graphs()) {
            heads = vec![vec![batched]];
        }
        let is_training = purpose == Purpose::Learning;
        PassPlan { slot, is_training, row_count: batch.count(), rows, appended, recurrent, trunk, heads }
    }

    fn stage<T: tch::kind::Element + bytemuck::Pod>(&mut self, values: &[T]) -> Span {
        self.queue.stage(values).relative_to(self.byte_offset)
    }

    /// Joins `heads` into one node if they are adjacent MLPs of one shape, such as twin critics.
    fn find_batched_heads(&self, heads: &[Vec<Node>]) -> Option<Node> {
        let &[Node::Networks { first_index, .. }] = heads.first()?.as_slice() else { return None };
        let architecture = &self.groups.layouts[first_index].architecture;
        let is_twin = |(offset, head): (usize, &Vec<Node>)| {
            head[..] == [Node::Networks { first_index: first_index + offset, count: 1 }]
                && self.groups.layouts[first_index + offset].architecture == *architecture
        };
        (matches!(architecture, Architecture::Dense(_)) && heads.iter().enumerate().all(is_twin))
            .then_some(Node::Networks { first_index, count: heads.len() })
    }

    fn plan_nodes(&mut self, stages: &[Stage]) -> Vec<Node> {
        let plan_node = |stage: &Stage| match stage {
            Stage::Shared(group) => Node::Networks { first_index: self.groups.get_network_index(*group), count: 1 },
            Stage::ByTask(groups) => self.plan_routing(groups),
            Stage::Mixed { copies, weights, first_task } => {
                self.plan_mixing(copies, MixingTable { group: *weights, first_task: *first_task })
            }
        };
        stages.iter().map(plan_node).collect()
    }

    fn plan_routing(&mut self, group_by_task: &[Group]) -> Node {
        let tasks = self.batch.tasks;
        assert_eq!(tasks.len(), self.batch.count(), "routing by task needs one task for each row");
        let network_by_task = Vec::from_iter(group_by_task.iter().map(|&group| self.groups.get_network_index(group)));
        if self.queue.uses_graphs() {
            // The row count of each network differs between batches, and a graph needs fixed shapes.
            let mut networks = network_by_task.clone();
            networks.sort_unstable();
            networks.dedup();
            let mut one_hot = Vec::with_capacity(tasks.len() * networks.len());
            for &task in tasks {
                one_hot.extend(networks.iter().map(|&network| f32::from(network == network_by_task[task as usize])));
            }
            return Node::Mixed { networks, coefficients: self.stage(&one_hot), table: None };
        }
        let mut rows_by_network: BTreeMap<usize, Vec<i32>> = BTreeMap::new();
        for (row, &task) in tasks.iter().enumerate() {
            rows_by_network.entry(network_by_task[task as usize]).or_default().push(row as i32);
        }
        let order: Vec<i32> = rows_by_network.values().flatten().copied().collect();
        let mut inverse_order = vec![0; order.len()];
        for (index, &row) in order.iter().enumerate() {
            inverse_order[row as usize] = index as i32;
        }
        Node::Routed {
            row_counts: rows_by_network.iter().map(|(&network, rows)| (network, rows.len())).collect(),
            order: self.stage(&order),
            inverse_order: self.stage(&inverse_order),
        }
    }

    fn plan_mixing(&mut self, copies: &[Group], table: MixingTable) -> Node {
        let weights = self.groups.vectors.read(self.groups.get_vector(table.group), Part::Weights);
        let mut coefficients = Vec::with_capacity(self.batch.tasks.len() * copies.len());
        for &task in self.batch.tasks {
            coefficients.extend(&weights[(task as usize - table.first_task) * copies.len()..][..copies.len()]);
        }
        Node::Mixed {
            networks: copies.iter().map(|&copy| self.groups.get_network_index(copy)).collect(),
            coefficients: self.stage::<f32>(&coefficients),
            table: Some(table),
        }
    }
}
