//! Work that a command may continue, and whether it can.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use shared::bundle::RunEntry;
use shared::run::{Facts, Status};
use shared::text::printable;

use super::reuse::ReusedRuns;
use crate::engine::choice::EngineName;
use crate::engine::device::Device;
use crate::executor::Shard;
use crate::spec::{Document, Schedule, Spec, Training, Work};
use crate::system::input::read_bundle;
use crate::system::{git, message, privacy};
use crate::trial::{Checkpoints, IN_BUNDLE, PROJECT_SOURCES, ResumeState, TRAINER_SOURCES, compute_sources, run_id};

/// Earlier work under a bundle's name: the checkpoints of a killed command, which are newer, or else the bundle.
pub struct Earlier {
    bundle: PathBuf,
    unfinished: bool,
    pub spec: Spec,
    pub(super) state: ResumeState,
}

impl Earlier {
    pub fn find(bundle: &Path) -> Result<Option<Self>> {
        let checkpoints = Checkpoints::beside(bundle);
        let Some(text) = checkpoints.spec()? else { return Self::find_bundle(bundle) };
        let (spec, state) = (stored_spec(bundle, text)?, checkpoints.read_state());
        Ok(Some(Self { bundle: bundle.into(), unfinished: true, spec, state }))
    }

    /// As [`Self::find`], but work that was to replace the bundle does not hide it.
    pub fn find_source(bundle: &Path) -> Result<Option<Self>> {
        let is_hidden = bundle.exists() && Checkpoints::beside(bundle).read_state().replaces_bundle;
        if is_hidden { Self::find_bundle(bundle) } else { Self::find(bundle) }
    }

    fn find_bundle(bundle: &Path) -> Result<Option<Self>> {
        if !bundle.exists() {
            return Ok(None);
        }
        let (text, manifest) = read_bundle(bundle, |reader| Ok((reader.spec()?, reader.manifest().clone())))?;
        // A command's unfinished runs start again, so without a finished one nothing of the old code would be kept.
        let is_kept = manifest.engine != "command" || manifest.runs.iter().any(|run| run.status == Status::Finished);
        let sources = if is_kept { manifest.sources } else { Facts::new() };
        let state = ResumeState { version: manifest.version, sources, replaces_bundle: false };
        Ok(Some(Self { bundle: bundle.into(), unfinished: false, spec: stored_spec(bundle, text)?, state }))
    }

    /// The path that messages name: the checkpoint directory if its work does not belong to the bundle.
    fn describe(&self) -> String {
        let (bundle, checkpoints) = (self.bundle.display(), Checkpoints::beside(&self.bundle));
        match self.state.replaces_bundle {
            true => {
                format!("the unfinished --force in {} (remove it to resume {bundle})", checkpoints.folder().display())
            }
            false => bundle.to_string(),
        }
    }

    /// How the code that `spec` would run differs from the code that made this work, if it does.
    fn find_code_change(&self, spec: &Spec) -> Result<Option<String>> {
        let (before, now) = (&self.state.sources, compute_sources(spec));
        let describe_change = |key: &str, subject: &str| {
            let (before, now) = before.get(key).zip(now.get(key)).filter(|(before, now)| before != now)?;
            Some(format!("{subject} has changed (content digest {before}, now {now})"))
        };
        // Between releases, the manifest's `numerics` says whether results change.
        let is_same_release = self.state.version == env!("CARGO_PKG_VERSION");
        let change = describe_change(PROJECT_SOURCES, "the project's code")
            .or_else(|| describe_change(TRAINER_SOURCES, "the code of `trainer`").filter(|_| is_same_release));
        let Work::Command(command) = &spec.work else { return Ok(change) };
        if !before.is_empty() || !self.bundle.exists() {
            return Ok(change);
        }
        // Version 0.1.0 recorded only the git state, which identifies the code only if the tree was clean.
        let manifest = read_bundle(&self.bundle, |reader| Ok(reader.manifest().clone()))?;
        let has_finished_runs = manifest.runs.iter().any(|run| run.status == Status::Finished);
        let Some(recorded) = manifest.git.filter(|_| has_finished_runs) else { return Ok(None) };
        let is_unchanged = !recorded.dirty && git::state(&command.folder) == Some((recorded.commit.clone(), false));
        let commit = printable(&recorded.commit);
        Ok((!is_unchanged).then(|| format!("the code may have changed, since it is not a clean checkout of {commit}")))
    }

    /// Refuses other code, unless `force` is set. Returns whether the code differs.
    pub fn check_code(&self, spec: &Spec, force: bool) -> Result<bool> {
        let Some(change) = self.find_code_change(spec)? else { return Ok(false) };
        ensure!(
            force,
            "cannot resume {}: {change}; restore the code, choose another --out, or add --force to keep the earlier \
             runs beside runs of the new code",
            self.describe()
        );
        message::warn(&format!("{change}, so the bundle will mix runs of both versions"));
        Ok(true)
    }

    /// The finished runs of the bundle, if `spec` would give the same ones.
    pub(super) fn find_reusable_runs(&self, spec: &Spec) -> Result<ReusedRuns> {
        let published = if self.state.replaces_bundle { None } else { Self::find_bundle(&self.bundle)? };
        match published.filter(|published| published.allows_settings(spec, |key| key == "seeds").is_ok()) {
            Some(_) => ReusedRuns::read(&self.bundle, &Checkpoints::beside(&self.bundle)),
            None => Ok(ReusedRuns::default()),
        }
    }

    fn continues_bundle(&self) -> bool {
        self.bundle.exists() && !self.state.replaces_bundle
    }

    pub(super) fn is_under_way_at(&self, bundle: &Path) -> bool {
        self.unfinished && self.bundle == bundle
    }

    /// What the spec leaves open stays as it was settled the first time.
    pub fn hand_down_choices(&self, spec: &mut Spec) {
        spec.inherit_importance_steps(&self.spec);
        if spec.seeds.is_empty() {
            spec.seeds.clone_from(&self.spec.seeds);
        }
        if let (Work::Training(now), Work::Training(before)) = (&mut spec.work, &self.spec.work) {
            if now.engine == EngineName::Auto {
                now.engine = before.engine;
            }
            if now.device.0.is_empty() {
                now.device = before.device.clone();
            }
        }
    }

    /// Refuses a spec whose settings differ in any key that is not `harmless`.
    pub fn allows_settings(&self, spec: &Spec, harmless: impl Fn(&str) -> bool) -> Result<()> {
        let changes = spec.changes_since(&self.spec).into_iter();
        // A bundle's spec has lost its paths.
        let changes = changes.filter(|(key, before, now)| !harmless(key) && *before != privacy::scrub(now));
        let changes: Vec<String> =
            changes.map(|(key, before, now)| format!("`{key}` was {before} and is now {now}")).collect();
        ensure!(
            changes.is_empty(),
            "cannot resume {}: {}; set it back, or start afresh under another --out",
            self.describe(),
            changes.join(", ")
        );
        Ok(())
    }

    /// Refuses a spec under which continuing would not give what training from the start gives.
    pub fn allows(&self, spec: &Spec, shard: Shard) -> Result<()> {
        let name = self.describe();
        ensure!(self.spec.search.is_none(), "{name} is a search; continue it with `trainer search --resume`");
        if !shard.is_whole() && self.continues_bundle() {
            let own: HashSet<u64> =
                shard.share(&spec.seeds, "seed")?.into_iter().map(|(_, &seed)| spec.streams(seed).run).collect();
            let runs = read_bundle(&self.bundle, |reader| Ok(reader.manifest().runs.clone()))?;
            if let Some(run) = runs.iter().find(|run| !own.contains(&run.seeds.run)) {
                bail!("cannot resume {name}: shard {shard} leaves out {}, whose run would be lost", run.id);
            }
        }
        let listed: HashSet<&u64> = spec.seeds.iter().collect();
        if let Some(seed) = self.spec.seeds.iter().find(|seed| !listed.contains(seed)) {
            bail!(
                "cannot resume {name}: `seeds` leaves out {seed}, whose run would be lost; list it, or give no seeds"
            );
        }
        let on_cpu = |work: &Work| matches!(work, Work::Training(spec) if spec.device.0.contains(&Device::Cpu));
        if let (Work::Training(before), Work::Training(now)) = (&self.spec.work, &spec.work) {
            self.allows_budget(before, now)?;
        }
        let harmless = |key: &str| {
            // A checkpoint knows its dataset by its content.
            let free = [
                "steps",
                "gates",
                "optimizer.schedule_steps",
                "gymnasium.workers",
                "gymnasium.save_memory",
                "offline.dataset",
            ];
            let same_kind_of_device = key == "device" && on_cpu(&self.spec.work) == on_cpu(&spec.work);
            let is_free = free.contains(&key) || key.starts_with("save.") || same_kind_of_device;
            // A command's finished runs are kept as they are, so only seeds can be added.
            key == "seeds" || (is_free && !matches!(spec.work, Work::Command(_)))
        };
        self.allows_settings(spec, harmless)
    }

    fn allows_budget(&self, before: &Training, now: &Training) -> Result<()> {
        let name = self.bundle.display();
        // A run that is under way may be given a smaller budget, if its checkpoint finds that it has not passed it.
        let finished = |run: &RunEntry| run.status == Status::Finished;
        let has_finished_runs = || read_bundle(&self.bundle, |reader| Ok(reader.manifest().runs.iter().any(finished)));
        ensure!(
            now.steps >= before.steps || !self.continues_bundle() || !has_finished_runs()?,
            "cannot resume {name}: `steps` was {}, and cannot shrink once a run has finished",
            before.steps
        );
        let length = before.schedule_steps();
        ensure!(
            now.optimizer.schedule == Schedule::Constant || now.schedule_steps() == length,
            "cannot resume {name}: `steps` or `optimizer.schedule_steps` would stretch the rate's schedule, which was \
             {length} steps long; --set optimizer.schedule_steps={length} keeps it and then holds the final rate"
        );
        Ok(())
    }

    pub(super) fn copy_checkpoints(&self, to: &Checkpoints) -> Result<()> {
        let mut from = Checkpoints::beside(&self.bundle);
        if !self.unfinished {
            unpack_checkpoints(&self.bundle, to)?;
            from = from.get_previous();
        }
        for id in self.spec.seeds.iter().map(|&seed| run_id(self.spec.streams(seed))) {
            if let Some(mut saved) = from.open(&id)? {
                to.save(&id, |out| Ok(std::io::copy(&mut saved, out).map(drop)?))?;
            }
        }
        Ok(())
    }
}

/// A run that has none, because it failed or its replay buffer was deleted, starts again and so comes to the same end.
pub(super) fn unpack_checkpoints(bundle: &Path, to: &Checkpoints) -> Result<()> {
    read_bundle(bundle, |reader| {
        // The name is made anew, since the manifest's could point anywhere.
        let ids = reader.manifest().runs.iter().map(|run| run_id(run.seeds));
        ids.filter(|id| reader.has_attachment(id, IN_BUNDLE))
            .try_for_each(|id| to.save(&id, |out| Ok(out.write_all(&reader.attachment(&id, IN_BUNDLE)?)?)))
    })
}

/// A spec that came out of a bundle or its checkpoints. It is for comparing and for building a policy, never for
/// starting a command.
pub fn stored_spec(bundle: &Path, text: String) -> Result<Spec> {
    Spec::parse("", &Document::toml(format!("the spec of {}", bundle.display()), text), Path::new(""), &[])
}
