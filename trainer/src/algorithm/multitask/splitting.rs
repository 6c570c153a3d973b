//! A splitting network: all tasks start on one copy of each layer, and tasks whose gradients stay far apart there are
//! given copies of their own. Nothing merges again. In a meta-test, each held-out task learns its own mix of the copies.

use anyhow::{Result, ensure};

use super::evidence::{Candidate, Evidence};
use super::{Plan, TaskGradients, Tower, add_record};
use crate::env::Tasks;
use crate::model::{Architecture, Group, Model, Stage};
use crate::spec::{Sharing, SplittingSettings};

struct Layer {
    copies: Vec<Group>,
    /// The copy that each trained task uses.
    routes: Vec<usize>,
    /// In a meta-test, a weight for each held-out task and each copy.
    mixing: Option<Group>,
}

pub struct Splitting {
    name: &'static str,
    version: Sharing,
    settings: SplittingSettings,
    tasks: Tasks,
    layers: Vec<Layer>,
    /// The parameters of each layer.
    sizes: Vec<usize>,
    /// The layers' routes, end to end.
    routes: Group,
    evidence: Group,
}

impl Splitting {
    pub fn add(model: &mut Model, plan: &Plan) -> Result<Self> {
        let (depth, tasks) = (plan.depth(), plan.spaces.tasks.trained().len());
        // Two tasks that are never played together would have no distance, and be taken for the nearest of all.
        ensure!(plan.spec.envs >= tasks, "splitting compares all {tasks} tasks side by side; raise `envs` to {tasks}");
        let layer = |index: usize| {
            let first = plan.add_layers(model, &format!("layer{index}.copy0"), index..index + 1)?;
            Ok(Layer { copies: vec![first], routes: vec![0; tasks], mixing: None })
        };
        let layers: Vec<Layer> = (0..depth).map(layer).collect::<Result<_>>()?;
        Ok(Self {
            name: plan.name,
            version: plan.spec.sharing(),
            settings: plan.spec.splitting.clone().expect("a splitting architecture has its settings"),
            tasks: plan.spaces.tasks.clone(),
            sizes: layers.iter().map(|layer| model.architecture(layer.copies[0]).size()).collect(),
            layers,
            routes: add_record(model, &format!("{}.routes", plan.name), depth * tasks),
            evidence: add_record(model, &format!("{}.evidence", plan.name), Evidence::length(depth, tasks)),
        })
    }

    /// From 1 when all is shared to 0 when nothing is: the mean over parameters of `(tasks − copies) / (tasks − 1)`.
    fn sharing(&self) -> f64 {
        let tasks = self.tasks.trained().len();
        let spared = self.layers.iter().zip(&self.sizes).map(|(layer, size)| size * (tasks - layer.copies.len()));
        spared.sum::<usize>() as f64 / (self.sizes.iter().sum::<usize>() * (tasks - 1)) as f64
    }

    fn may_split(&self) -> bool {
        self.layers[0].mixing.is_none() && self.sharing() > self.settings.least_sharing
    }

    fn shares(&self, Candidate { tasks: [i, j], layer }: Candidate) -> bool {
        self.layers[layer].routes[i] == self.layers[layer].routes[j]
    }

    fn next_copy_name(&self, layer: usize) -> String {
        format!("{}.layer{layer}.copy{}", self.name, self.layers[layer].copies.len())
    }

    /// The second task gets a copy, and takes along each task of its old one that is no nearer to the first.
    fn part(&mut self, model: &mut Model, evidence: &Evidence, Candidate { tasks: [i, j], layer: depth }: Candidate) {
        let name = self.next_copy_name(depth);
        let Layer { copies, routes, .. } = &mut self.layers[depth];
        let old = routes[i];
        for (task, route) in routes.iter_mut().enumerate().filter(|(task, route)| **route == old && *task != i) {
            if task == j || evidence.distance([j, task], depth) <= evidence.distance([i, task], depth) {
                *route = copies.len();
            }
        }
        copies.push(model.duplicate(copies[old], &name));
        let routes = self.layers.iter().flat_map(|layer| &layer.routes).map(|&copy| copy as f32);
        model.set_weights(self.routes, &Vec::from_iter(routes));
    }
}

impl Tower for Splitting {
    fn stages(&self) -> Vec<Stage> {
        let stage = |Layer { copies, routes, mixing }: &Layer| match (*mixing, &copies[..]) {
            (Some(weights), _) => Stage::Mixed { copies: copies.clone(), weights, first_task: routes.len() },
            (None, &[only]) => Stage::Shared(only),
            (None, _) => Stage::ByTask(routes.iter().map(|&copy| copies[copy]).collect()),
        };
        self.layers.iter().map(stage).collect()
    }

    fn watched(&self, task: usize) -> Vec<Group> {
        let layers = if self.may_split() { &self.layers[..] } else { &[] };
        layers.iter().map(|layer| layer.copies[layer.routes[task]]).collect()
    }

    fn observe(&mut self, model: &mut Model, gradients: &TaskGradients) {
        let mut flat = model.weights(self.evidence);
        Evidence::of(&mut flat, &self.settings, &self.sizes, gradients.len()).add(gradients);
        model.set_weights(self.evidence, &flat);
    }

    fn split(&mut self, model: &mut Model) {
        if !self.may_split() {
            return;
        }
        let (mut flat, settings, sizes) = (model.weights(self.evidence), self.settings.clone(), self.sizes.clone());
        let mut evidence = Evidence::of(&mut flat, &settings, &sizes, self.tasks.trained().len());
        for candidate in evidence.due(self.version, |candidate| self.shares(candidate)) {
            if self.may_split() && self.shares(candidate) {
                self.part(model, &evidence, candidate);
            }
        }
        model.set_weights(self.evidence, &flat);
    }

    fn reload(&mut self, model: &mut Model, meta_test: bool) -> Result<()> {
        let (saved, tasks) = (model.weights(self.routes), self.tasks.trained().len());
        ensure!(saved.iter().all(|copy| (0.0..tasks as f32).contains(copy)), "`{}.routes` is damaged", self.name);
        for (depth, routes) in saved.chunks_exact(tasks).enumerate() {
            let architecture = model.architecture(self.layers[depth].copies[0]).clone();
            while routes.iter().any(|&copy| copy as usize >= self.layers[depth].copies.len()) {
                let copy = model.find_or_add(&self.next_copy_name(depth), architecture.clone())?;
                self.layers[depth].copies.push(copy);
            }
            let layer = &mut self.layers[depth];
            layer.routes = routes.iter().map(|&copy| copy as usize).collect();
            let (length, initial) = (self.tasks.held_out * layer.copies.len(), (layer.copies.len() as f32).recip());
            let name = format!("{}.layer{depth}.mixing", self.name);
            layer.mixing =
                meta_test.then(|| model.find_or_add(&name, Architecture::Vector { length, initial })).transpose()?;
        }
        Ok(())
    }

    fn report(&self, _: &Model, log: &mut dyn FnMut(String, f64)) {
        if self.layers[0].mixing.is_some() {
            return;
        }
        let splits: usize = self.layers.iter().map(|layer| layer.copies.len() - 1).sum();
        log(format!("sharing/{}/score", self.name), self.sharing());
        log(format!("sharing/{}/splits", self.name), splits as f64);
        for (depth, layer) in self.layers.iter().enumerate() {
            for (task, &copy) in self.tasks.names.iter().zip(&layer.routes) {
                log(format!("sharing/{}/layer{depth}/{task}", self.name), copy as f64);
            }
        }
    }
}
