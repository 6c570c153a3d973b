//! One run of a built-in algorithm: a state that advances round by round.

mod checkpoint;
mod crew;
mod evaluation;
#[cfg(test)]
mod fuzz_tests;
mod memory;
mod tally;
#[cfg(test)]
mod tests;
mod weights;

use std::borrow::Cow;
use std::io::{Read, Write};
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use checkpoint::{Best, Checkpoint, Mark, WorkerState};
pub use crew::on_threads;
use crew::{Crew, Worker};
use evaluation::Agent;
pub use evaluation::{Evaluator, Moment, Score};
use shared::bundle::RunFiles;
use shared::fingerprint::Stage;
use shared::run::{Facts, Seeds};

use crate::algorithm::Context;
use crate::dataset;
use crate::env::{Environments, Spaces};
use crate::experience::Journal;
use crate::model::{Engine, Model, Reservation};
use crate::numerics::random::{self, Role};
use crate::spec::{Source, Training};
use crate::system::message;

/// Raise this with any deliberate change to the order of a sum or to a random stream, and accept the traces anew.
pub const NUMERICS: u32 = 1;

pub const LAST_WEIGHTS: &str = "model.safetensors";
pub const BEST_WEIGHTS: &str = "best.safetensors";
pub const EVAL_RETURN: &str = "eval/return";

/// What a run had logged when it saved this checkpoint.
pub fn saved_journal(from: &mut dyn Read) -> Result<Journal> {
    let first = Checkpoint::read(from)?.workers.into_iter().next().context("it has no worker")?;
    Ok(first.journal.into_owned())
}

pub struct Learner<'a> {
    spec: &'a Training,
    spaces: Spaces,
    /// The first keeps the run's journal, and its networks are the ones that are evaluated and saved.
    workers: Vec<Worker>,
    /// None with one worker.
    crew: Option<Crew>,
    /// The digest of an offline algorithm's data.
    dataset: Option<u64>,
    evaluator: Option<Evaluator>,
    /// Steps of the optimiser.
    updates: u64,
    last_row: Mark,
    best: Option<Best>,
    /// Datasets for the bundle, by name.
    saved: Vec<(String, Vec<u8>)>,
    /// When the journal's clock was last brought up to date.
    clock: Instant,
    /// Last, so that it is released after the models' device memory.
    _reservation: Option<Reservation>,
}

/// Makes this many copies of a run's environment.
type Maker<'a> = &'a dyn Fn(usize) -> Result<Box<dyn Environments>>;

impl<'a> Learner<'a> {
    pub fn start(spec: &'a Training, seeds: Seeds, engine: Box<dyn Engine>) -> Result<Self> {
        let mut learner = Self::assemble(spec, seeds, engine, &|count| spec.recipe().make(count))?;
        let Worker { context: Context { model, journal, .. }, algorithm } = &mut learner.workers[0];
        journal.fingerprints.weights(Stage::InitialWeights, model);
        if let Some(digest) = learner.dataset {
            journal.fingerprints.indices(Stage::Observations, &[digest as u32, (digest >> 32) as u32]);
        }
        journal.fingerprints.record(0);
        algorithm.report(model, journal, 0);
        learner.evaluate()?;
        Ok(learner)
    }

    pub fn resume(spec: &'a Training, seeds: Seeds, engine: Box<dyn Engine>, from: &mut dyn Read) -> Result<Self> {
        let saved = Checkpoint::read(from)?;
        if saved.numerics != NUMERICS {
            message::warn(&format!(
                "a checkpoint has numerics revision {} and this build {NUMERICS}, so its run will differ from one never \
                 stopped",
                saved.numerics
            ));
        }
        let mut learner = Self::assemble(spec, seeds, engine, &|count| spec.recipe().make(count))?;
        ensure!(saved.dataset == learner.dataset, "`offline.dataset` holds other steps than it did");
        ensure!(saved.workers.len() == learner.workers.len(), "it has another number of workers");
        for (state, worker) in saved.workers.into_iter().zip(&mut learner.workers) {
            state.restore(worker, from, &learner.spaces)?;
        }
        let steps = learner.steps();
        ensure!(steps < spec.steps + spec.round_steps(), "it is at step {steps}, past the {} of `steps`", spec.steps);
        let is_filled = |context: &Context| steps == 0 || context.replay.frames() > 0;
        ensure!(spec.algorithm.source() != Source::Replay || learner.replaying().all(is_filled), "its replay is empty");
        ensure!(!learner.context().collector.in_meta_test() || spec.meta_test_at(steps).is_some(), "its phase differs");
        learner.crew.iter_mut().try_for_each(|crew| crew.hub.import(&saved.hub))?;
        Ok(Self { updates: saved.updates, last_row: saved.last_row, best: saved.best.into_owned(), ..learner })
    }

    fn assemble(spec: &'a Training, seeds: Seeds, engine: Box<dyn Engine>, environments: Maker) -> Result<Self> {
        let clock = Instant::now();
        // Declared first, so that after an error it is released after the workers' device memory.
        let reservation;
        let worker = |index: u64| {
            let own = |seed| if index == 0 { seed } else { random::derive(seed, Role::Worker, &[index]) };
            let model = Model::new(engine.sibling(), seeds.agent);
            Worker::new(spec, model, environments(spec.envs)?, own(seeds.agent), own(seeds.environment))
        };
        let mut workers: Vec<Worker> = (0..spec.workers.count as u64).map(worker).collect::<Result<_>>()?;
        let spaces = workers[0].context.collector.spaces().clone();
        let offline = spec.algorithm.source() == Source::Dataset;
        let loaded = offline.then(|| dataset::load(&spec.dataset_path(), &spaces)).transpose()?;
        let episodes = loaded.iter().flat_map(|loaded| &loaded.episodes);
        let dataset_frame_count = episodes.map(|episode| episode.rewards.len() + 1).sum();
        let byte_count = memory::estimate_device_bytes(spec, &spaces, &workers[0].context.model, dataset_frame_count);
        let wait_start = Instant::now();
        reservation = engine.reserve_memory(byte_count);
        // Waiting for other runs must not count against a time limit.
        let clock = clock + wait_start.elapsed();
        let mut dataset_digest = None;
        if let Some(loaded) = loaded {
            for Worker { context, .. } in &mut workers {
                context.replay.fill(&mut context.model, &loaded.episodes);
            }
            dataset_digest = Some(dataset::digest(&loaded.episodes));
        }
        let crew = || {
            let mut hub = Model::new(engine, seeds.agent);
            hub.import(&workers[0].context.model.export())?;
            anyhow::Ok(Crew { hub })
        };
        let (evaluates, at_once) =
            (spec.eval.every > 0 || spec.save.episodes > 0, spec.eval.episodes * spaces.tasks.trained().len());
        Ok(Self {
            spec,
            spaces,
            crew: (workers.len() > 1).then(crew).transpose()?,
            workers,
            dataset: dataset_digest,
            evaluator: evaluates.then(|| Evaluator::new(spec, seeds.evaluation, at_once)).transpose()?,
            updates: 0,
            last_row: Mark::default(),
            best: None,
            saved: Vec::new(),
            clock,
            _reservation: reservation,
        })
    }

    fn context(&self) -> &Context {
        &self.workers[0].context
    }

    pub fn steps(&self) -> u64 {
        self.context().collector.steps()
    }

    pub fn journal(&self) -> &Journal {
        &self.context().journal
    }

    /// The versions of the outside code and data that shape the run.
    pub fn libraries(&self) -> Facts {
        let dataset = self.dataset.map(|digest| ("dataset".into(), format!("{digest:016x}")));
        self.context().collector.libraries().into_iter().chain(dataset).collect()
    }

    /// One round, then the log row and the evaluation if the round passed a multiple of their intervals.
    pub fn advance(&mut self) -> Result<()> {
        let before = self.steps();
        if self.spec.meta_test_at(before).is_some() && !self.context().collector.in_meta_test() {
            self.begin_meta_test()?;
        }
        let rate = self.spec.learning_rate_at(before);
        self.workers[0].context.journal.record("train/learning_rate", rate);
        let updates = match &mut self.crew {
            Some(crew) => crew.learn(&mut self.workers, self.spec, rate as f32),
            None => self.workers[0].learn_alone(self.spec, rate as f32),
        };
        let had_learnt = self.updates > 0;
        self.updates += updates.with_context(|| format!("at step {}", self.steps()))? as u64;
        self.tick();
        let passed = |interval: u64, now: u64| interval > 0 && now / interval > before / interval;
        if passed(self.spec.log_every, self.steps()) {
            self.write_row();
        } else if !had_learnt && self.updates > 0 {
            // By the next log row, changed weights would have changed every other stage too.
            self.fingerprint_weights();
        }
        if passed(self.spec.eval.every, self.steps()) {
            self.evaluate()?;
        }
        Ok(())
    }

    /// The trained tasks' curves end at this step, and the held-out tasks' begin at it.
    fn begin_meta_test(&mut self) -> Result<()> {
        self.write_row();
        self.evaluate()?;
        let Worker { context: Context { model, collector, journal, .. }, algorithm } = &mut self.workers[0];
        algorithm.begin_meta_test(model)?;
        collector.begin_meta_test(journal)?;
        // Scores on other tasks cannot be compared.
        self.best = None;
        if self.spec.eval.every > 0 {
            self.score_each_task()?;
        }
        Ok(())
    }

    fn tick(&mut self) {
        let since = std::mem::replace(&mut self.clock, Instant::now());
        self.workers[0].context.journal.seconds += (self.clock - since).as_secs_f64();
    }

    fn fingerprint_weights(&mut self) {
        let Context { model, collector, journal, .. } = &mut self.workers[0].context;
        journal.fingerprints.weights(Stage::Weights, model);
        journal.fingerprints.record(collector.steps());
    }

    /// Logs a row, unless this step has one.
    fn write_row(&mut self) {
        if self.last_row.step == self.steps() {
            return;
        }
        self.fingerprint_weights();
        let episodes: u64 = self.workers.iter().map(|worker| worker.context.collector.finished_episodes()).sum();
        let Worker { context: Context { model, collector, journal, .. }, algorithm } = &mut self.workers[0];
        let now = Mark { step: collector.steps(), seconds: journal.seconds };
        let last = std::mem::replace(&mut self.last_row, now);
        if self.dataset.is_none() {
            journal.record("train/episodes", episodes as f64);
        }
        journal.record("train/updates", self.updates as f64);
        journal.record("time/steps_per_second", (now.step - last.step) as f64 / (now.seconds - last.seconds));
        journal.write_row(now.step);
        algorithm.report(model, journal, now.step);
    }

    fn play(&mut self, episodes: usize, spectator: evaluation::Spectator) -> Result<Vec<Score>> {
        let Worker { context: Context { model, collector, .. }, algorithm } = &mut self.workers[0];
        let (normalizer, meta_test) = (collector.normalizer(), collector.in_meta_test());
        let agent = Agent { algorithm: &**algorithm, model, normalizer, meta_test };
        self.evaluator.as_mut().expect("a spec that plays episodes gets an evaluator").play(agent, episodes, spectator)
    }

    fn score_each_task(&mut self) -> Result<Vec<Score>> {
        let (scores, step) = (self.play(self.spec.eval.episodes, &mut |_| Ok(()))?, self.steps());
        tally::log_each_task(&mut self.workers[0].context.journal, step, &scores, &self.spaces.tasks);
        Ok(scores)
    }

    /// Scores the policy, unless that was done at this step.
    fn evaluate(&mut self) -> Result<()> {
        let done = self.journal().latest(EVAL_RETURN).is_some_and(|(step, _)| step == self.steps() as i64);
        if self.spec.eval.every == 0 || done {
            return Ok(());
        }
        let scores = self.score_each_task()?;
        let Context { model, collector, journal, .. } = &mut self.workers[0].context;
        let score = tally::log_overall(journal, collector.steps(), &scores);
        if self.best.as_ref().is_none_or(|best| score >= best.score) {
            self.best = Some(Best { score, weights: weights::encode(model, collector.normalizer())?.into() });
        }
        Ok(())
    }

    /// The workers whose replay buffers belong in a checkpoint.
    fn replaying(&self) -> impl Iterator<Item = &Context> {
        self.workers.iter().map(|worker| &worker.context).filter(|_| self.dataset.is_none())
    }

    /// What the replay buffers add to a checkpoint.
    pub fn replay_bytes(&self) -> usize {
        self.replaying().map(|context| context.replay.bytes()).sum()
    }

    pub fn checkpoint(&self, out: &mut dyn Write) -> Result<()> {
        let workers = self.workers.iter().map(|worker| WorkerState::of(&worker.context, self.dataset.is_some()));
        Checkpoint {
            numerics: NUMERICS,
            workers: workers.collect::<Result<_>>()?,
            hub: self.crew.as_ref().map(|crew| crew.hub.export()).unwrap_or_default(),
            dataset: self.dataset,
            updates: self.updates,
            last_row: self.last_row,
            best: Cow::Borrowed(&self.best),
        }
        .write(out)?;
        self.replaying().try_for_each(|it| checkpoint::write_frames(out, &it.model, it.replay.frames(), &self.spaces))
    }

    /// Scores the last policy, if that is not done, and makes the datasets that the spec asks for.
    ///
    /// A longer run would not have this evaluation, so a checkpoint for continuing must be taken before it.
    pub fn finish(&mut self) -> Result<()> {
        if self.spec.save.replay {
            let episodes: Vec<_> = self.replaying().flat_map(|it| it.replay.episodes(&it.model)).collect();
            self.saved.push((dataset::REPLAY.into(), dataset::encode(&episodes, &self.spaces)?));
        }
        self.evaluate()?;
        if self.spec.save.episodes > 0 {
            let mut episodes = Vec::new();
            self.play(self.spec.save.episodes, &mut |moment| {
                moment.record(&mut episodes);
                Ok(())
            })?;
            self.saved.push((dataset::EPISODES.into(), dataset::encode(&episodes, &self.spaces)?));
        }
        Ok(())
    }

    /// Logs a row at the last step, if it has none.
    pub fn close(mut self) -> Result<RunFiles> {
        self.tick();
        self.write_row();
        let Context { model, collector, journal, .. } = self.workers.swap_remove(0).context;
        let mut attachments = vec![(LAST_WEIGHTS.into(), weights::encode(&model, collector.normalizer())?)];
        attachments.extend(self.best.map(|best| (BEST_WEIGHTS.into(), best.weights.into_vec())));
        attachments.extend(self.saved);
        Ok(RunFiles {
            series: journal.series,
            fingerprints: journal.fingerprints.rows,
            attachments,
            workers: Vec::new(),
        })
    }
}
