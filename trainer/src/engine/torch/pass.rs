//! Forward and backward passes over the nodes of a plan.

use tch::{Kind, Tensor};

use super::gru::RecurrentState;
use super::layers::{GradientRequest, Networks};
use super::parameters::ParameterArena;
use super::plan::{Node, PassPlan, RowSource};
use super::staging::{Span, copy_with_kernel};
use super::tape::BufferSequence;
use crate::model::Group;

/// What a node keeps for its backward pass. Every tensor is a buffer of the tape.
struct SavedNode {
    /// What each of the node's networks saved.
    networks: Vec<Vec<Tensor>>,
    /// For routing, the two orders. For mixing, the coefficients and the stacked outputs.
    routing: Option<[Tensor; 2]>,
    output: Tensor,
}

pub struct SavedPass {
    trunk: Vec<SavedNode>,
    heads: Vec<Vec<SavedNode>>,
}

pub struct ForwardPass<'a> {
    pub arena: &'a ParameterArena,
    pub observations: &'a Tensor,
    /// The staged bytes from the plan's first span on.
    pub inputs: &'a Tensor,
    pub buffers: &'a mut BufferSequence,
}

impl ForwardPass<'_> {
    /// Writes each head's outputs, then any last hidden state, end to end into `results`.
    pub fn run(mut self, plan: &PassPlan, results: &Tensor) -> SavedPass {
        let input = self.gather_input(plan);
        let mut state = plan.recurrent.as_ref().map(|recurrent| RecurrentState {
            hidden: recurrent.initial_state.view(self.inputs),
            continuation_mask: recurrent.continuation_mask.map(|mask| mask.view(self.inputs)),
        });
        let trunk = self.forward_nodes(&plan.trunk, &input, &mut state);
        let features = trunk.last().map_or(&input, |node| &node.output);
        let heads = Vec::from_iter(plan.heads.iter().map(|head| self.forward_nodes(head, features, &mut None)));

        let head_outputs = heads.iter().map(|head| head.last().map_or(features, |node| &node.output));
        let mut offset = 0;
        for output in head_outputs.chain(state.as_ref().map(|state| &state.hidden)) {
            let length = output.numel() as i64;
            copy_with_kernel(&results.narrow(0, offset, length), &output.view([-1]));
            offset += length;
        }
        SavedPass { trunk, heads }
    }

    /// Returns the batch as floats, with its appended columns.
    fn gather_input(&mut self, plan: &PassPlan) -> Tensor {
        let row_count = plan.row_count as i64;
        let rows = match plan.rows {
            RowSource::Values(values) => values.view(self.inputs),
            RowSource::Indices(indices) => self.observations.index_select(0, &indices.view(self.inputs)),
        };
        let mut rows = rows.view([row_count, -1]);
        if let Some(appended) = plan.appended {
            let appended = appended.view(self.inputs).view([row_count, -1]);
            let input = self.buffers.allocate(&[row_count, rows.size()[1] + appended.size()[1]]);
            return Tensor::cat_out(&input, &[rows.to_kind(Kind::Float), appended], 1);
        }
        if rows.kind() != Kind::Float {
            let mut input = self.buffers.allocate(&rows.size());
            input.copy_(&rows);
            rows = input;
        } else if plan.is_training {
            rows = self.save_copy(&rows);
        }
        rows
    }

    /// Staged inputs are overwritten by the next program, so what the backward pass reads is copied to the tape.
    fn save_copy(&mut self, source: &Tensor) -> Tensor {
        let copy = self.buffers.allocate_kind(&source.size(), source.kind());
        copy_with_kernel(&copy, source);
        copy
    }

    fn forward_nodes(&mut self, nodes: &[Node], input: &Tensor, state: &mut Option<RecurrentState>) -> Vec<SavedNode> {
        let mut saved: Vec<SavedNode> = Vec::new();
        for node in nodes {
            let input = saved.last().map_or(input, |previous| &previous.output);
            saved.push(match node {
                &Node::Networks { first_index, count } => {
                    let tensors =
                        Networks { arena: self.arena, first_index, count }.forward(input, state, self.buffers);
                    SavedNode { output: get_output(&tensors), networks: vec![tensors], routing: None }
                }
                Node::Routed { row_counts, order, inverse_order } => {
                    self.forward_routed(row_counts, [*order, *inverse_order], input)
                }
                Node::Mixed { networks, coefficients, .. } => self.forward_mixed(networks, *coefficients, input),
            });
        }
        saved
    }

    fn forward_network(&mut self, index: usize, input: &Tensor) -> Vec<Tensor> {
        Networks { arena: self.arena, first_index: index, count: 1 }.forward(input, &mut None, self.buffers)
    }

    fn forward_routed(&mut self, row_counts: &[(usize, usize)], orders: [Span; 2], input: &Tensor) -> SavedNode {
        let [order, inverse_order] = orders.map(|span| self.save_copy(&span.view(self.inputs)));
        let sorted = input.index_select_out(&self.buffers.allocate(&input.size()), 0, &order);
        let mut networks = Vec::new();
        for (&(index, _), rows) in row_counts.iter().zip(split_rows(&sorted, row_counts)) {
            networks.push(self.forward_network(index, &rows));
        }
        let outputs = Tensor::cat(&Vec::from_iter(networks.iter().map(|saved| get_output(saved))), 0);
        let output = outputs.index_select_out(&self.buffers.allocate(&outputs.size()), 0, &inverse_order);
        SavedNode { networks, routing: Some([order, inverse_order]), output }
    }

    fn forward_mixed(&mut self, indices: &[usize], coefficients: Span, input: &Tensor) -> SavedNode {
        let network_count = indices.len() as i64;
        let coefficients = self.save_copy(&coefficients.view(self.inputs).view([-1, 1, network_count]));
        let networks = Vec::from_iter(indices.iter().map(|&index| self.forward_network(index, input)));
        let outputs = Vec::from_iter(networks.iter().map(|saved| get_output(saved)));
        let (row_count, width) = outputs[0].size2().expect("an output is a matrix");
        let stacked = Tensor::stack_out(&self.buffers.allocate(&[row_count, network_count, width]), &outputs, 1);
        let output = coefficients.bmm_out(&self.buffers.allocate(&[row_count, 1, width]), &stacked).squeeze_dim(1);
        SavedNode { networks, routing: Some([coefficients, stacked]), output }
    }
}

fn get_output(saved: &[Tensor]) -> Tensor {
    saved.last().expect("a network saves its output").shallow_clone()
}

fn split_rows(rows: &Tensor, row_counts: &[(usize, usize)]) -> Vec<Tensor> {
    rows.split_with_sizes(Vec::from_iter(row_counts.iter().map(|&(_, row_count)| row_count as i64)), 0)
}

fn sum_gradients(gradients: impl IntoIterator<Item = Option<Tensor>>) -> Option<Tensor> {
    gradients.into_iter().flatten().reduce(|sum, gradient| sum + gradient)
}

pub struct BackwardPass<'a> {
    pub arena: &'a ParameterArena,
    pub ones: &'a Tensor,
    /// By network index.
    pub is_trainable: &'a [bool],
    /// For each trainable mixing table, the output for the gradients of its rows' coefficients.
    pub coefficient_gradients: Vec<(Group, Tensor)>,
}

impl BackwardPass<'_> {
    /// `head_gradients` has the heads end to end. Returns the input gradient if `needs_input`.
    pub fn run(
        &self,
        plan: &PassPlan,
        saved: &SavedPass,
        head_gradients: &Tensor,
        needs_input: bool,
    ) -> Option<Tensor> {
        let needs_features = needs_input || plan.trunk.iter().any(|node| self.has_trainable(node));
        let mut offset = 0;
        let mut feature_gradients = Vec::new();
        for (nodes, saved_nodes) in plan.heads.iter().zip(&saved.heads) {
            let output = &saved_nodes.last().expect("a head has a node").output;
            let gradient = head_gradients.narrow(0, offset, output.numel() as i64).view_as(output);
            offset += output.numel() as i64;
            feature_gradients.push(self.backward_nodes(nodes, saved_nodes, gradient, needs_features));
        }
        self.backward_nodes(&plan.trunk, &saved.trunk, sum_gradients(feature_gradients)?, needs_input)
    }

    fn find_coefficient_gradient(&self, node: &Node) -> Option<&Tensor> {
        let Node::Mixed { table: Some(table), .. } = node else { return None };
        self.coefficient_gradients.iter().find(|(group, _)| *group == table.group).map(|(_, output)| output)
    }

    fn has_trainable(&self, node: &Node) -> bool {
        match node {
            &Node::Networks { first_index, count } => self.is_trainable[first_index..][..count].contains(&true),
            Node::Routed { row_counts, .. } => row_counts.iter().any(|&(index, _)| self.is_trainable[index]),
            Node::Mixed { networks, .. } => {
                networks.iter().any(|&index| self.is_trainable[index]) || self.find_coefficient_gradient(node).is_some()
            }
        }
    }

    /// Stops at the first node below which no gradient is needed.
    fn backward_nodes(
        &self,
        nodes: &[Node],
        saved: &[SavedNode],
        gradient: Tensor,
        needs_input: bool,
    ) -> Option<Tensor> {
        let mut gradient = gradient;
        for (index, (node, saved)) in nodes.iter().zip(saved).enumerate().rev() {
            let needs_input = needs_input || nodes[..index].iter().any(|earlier| self.has_trainable(earlier));
            gradient = self.backward_node(node, saved, &gradient, needs_input)?;
        }
        Some(gradient)
    }

    fn backward_node(&self, node: &Node, saved: &SavedNode, gradient: &Tensor, needs_input: bool) -> Option<Tensor> {
        let backward = |first_index: usize, count: usize, saved: &[Tensor], gradient: &Tensor| {
            let parameters = self.is_trainable[first_index];
            let request = GradientRequest { parameters, input: needs_input, ones: self.ones };
            Networks { arena: self.arena, first_index, count }.backward(saved, gradient, request)
        };
        match (node, &saved.routing) {
            (&Node::Networks { first_index, count }, _) => {
                let is_trainable = &self.is_trainable[first_index..][..count];
                if is_trainable.iter().all(|&other| other == is_trainable[0]) {
                    return backward(first_index, count, &saved.networks[0], gradient);
                }
                sum_gradients((0..count).map(|member| {
                    let tensors = Vec::from_iter(saved.networks[0].iter().map(|tensor| tensor.get(member as i64)));
                    backward(first_index + member, 1, &tensors, &gradient.get(member as i64))
                }))
            }
            (Node::Routed { row_counts, .. }, Some([order, inverse_order])) => {
                let gradients = split_rows(&gradient.index_select(0, order), row_counts);
                let mut input_gradients = Vec::new();
                for ((&(index, _), tensors), gradient) in row_counts.iter().zip(&saved.networks).zip(gradients) {
                    input_gradients.extend(backward(index, 1, tensors, &gradient));
                }
                needs_input.then(|| Tensor::cat(&input_gradients, 0).index_select(0, inverse_order))
            }
            (Node::Mixed { networks, .. }, Some([coefficients, stacked])) => {
                if let Some(output) = self.find_coefficient_gradient(node) {
                    copy_with_kernel(output, &stacked.bmm(&gradient.unsqueeze(2)).view([-1]));
                }
                sum_gradients(networks.iter().zip(&saved.networks).enumerate().map(|(column, (&index, tensors))| {
                    backward(index, 1, tensors, &(gradient * coefficients.select(2, column as i64)))
                }))
            }
            (_, None) => unreachable!("routing and mixing nodes save their routing"),
        }
    }
}
