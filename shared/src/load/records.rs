//! Which config files and saved models describe which run.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::layout::{self, Draft};
use super::log::Format;
use super::names;
use super::settings::Settings;
use crate::run::Config;
use crate::sorting::CompactSort;

/// More files than this, above several runs, are each of some one run, and nothing says which.
const MOST_SHARED: usize = 16;

/// Something that records settings.
pub struct Record<'a> {
    /// In words.
    pub place: String,
    pub config: Cow<'a, Config>,
    /// It describes this run alone, so its seed is this run's.
    pub own: bool,
}

pub struct Files<'a> {
    /// By folder, and by the label of a run or a beginning that several labels have. A file with no label describes
    /// every run in or below its folder.
    by_place: BTreeMap<(String, String), Vec<&'a Settings>>,
    /// Models by the event file that was begun with them.
    by_launch: BTreeMap<String, Vec<&'a Settings>>,
    /// How many runs are in or below each folder, counting several trainings in one place once.
    runs_below: BTreeMap<String, usize>,
}

impl<'a> Files<'a> {
    pub fn new(drafts: &[Draft], settings: &'a [Settings]) -> Self {
        let places: BTreeSet<(&str, &str)> = drafts.iter().map(|draft| (&*draft.folder, &*draft.label)).collect();
        let mut files = Self { by_place: BTreeMap::new(), by_launch: BTreeMap::new(), runs_below: BTreeMap::new() };
        for folder in places.iter().flat_map(|(folder, _)| names::ancestors(folder)) {
            *files.runs_below.entry(folder.to_owned()).or_default() += 1;
        }
        let labels = places.iter().flat_map(|&(folder, label)| names::beginnings(label).map(move |it| (folder, it)));
        let (labels, launches) = (labels.collect(), Launches::new(drafts));
        for file in settings {
            if let Some(events) = file.model_start.and_then(|start| launches.begun_at(start)) {
                files.by_launch.entry(events.into()).or_default().push(file);
            } else if let Some(place) = files.place(&file.file, &places, &labels) {
                files.by_place.entry(place).or_default().push(file);
            }
        }
        files.by_place.retain(|(folder, label), all| {
            let is_shared = !places.contains(&(folder, label)) && files.runs_below.get(folder) > Some(&1);
            !is_shared || all.len() <= MOST_SHARED
        });
        files
    }

    fn place(
        &self,
        file: &str,
        places: &BTreeSet<(&str, &str)>,
        labels: &BTreeSet<(&str, &str)>,
    ) -> Option<(String, String)> {
        // Tools put a run's settings in folders of their own, such as `.hydra` and `models`.
        let (own, stem) = (names::split(file).0, names::stem(file));
        let folder = names::ancestors(own).take(3).find(|folder| self.runs_below.contains_key(*folder))?;
        let mut namesakes = names::beginnings(stem).map(|name| names::join(folder, name));
        if let Some(namesake) = namesakes.find(|below| below != folder && self.runs_below.contains_key(below)) {
            return Some((namesake, String::new()));
        }
        let detour = &own[folder.len()..];
        let has_runs = |folder| places.range((folder, "")..).next().is_some_and(|place| place.0 == folder);
        let folder = if has_runs(folder) { folder } else { layout::run_folder(folder).0 };
        let label = names::beginnings(stem).find(|label| labels.contains(&(folder, label))).unwrap_or("");
        let names_a_run = !label.is_empty() && places.contains(&(folder, label));
        let of_another_run = !names_a_run && names::seed_in(stem).is_some() && self.runs_below.get(folder) > Some(&1);
        let is_near = detour.is_empty() || (has_runs(folder) && names::seed_in(detour).is_none());
        (is_near && !of_another_run).then(|| (folder.into(), label.into()))
    }

    /// The run's files, nearest first, each with whether it describes this run alone.
    fn of<'s>(&'s self, draft: &'s Draft) -> impl Iterator<Item = (&'a Settings, bool)> + 's {
        // Each launch overwrites the files of the one before.
        let is_last = draft.training.0 == draft.training.1;
        let is_only = |folder: &str| self.runs_below.get(folder) == Some(&1);
        let labels = names::beginnings(&draft.label).filter(|label| !label.is_empty());
        let labelled = labels.map(move |label| (&*draft.folder, label, label == draft.label || is_only(&draft.folder)));
        let above = names::ancestors(&draft.folder)
            .map(move |folder| (folder, "", is_only(folder) || (folder == draft.folder && draft.label.is_empty())));
        labelled.chain(above).flat_map(move |(folder, label, own)| {
            let files = self.by_place.get(&(folder.into(), label.into()));
            files.into_iter().flatten().map(move |&file| (file, own && is_last))
        })
    }

    /// The run's latest saved model, unless its models disagree on the seed and so are not all its own.
    pub fn model(&self, draft: &Draft) -> Option<&'a Settings> {
        let launched = draft.parts.iter().filter_map(|part| self.by_launch.get(&part.log.file)).flatten().copied();
        let beside = self.of(draft).filter(|(file, own)| *own && file.model_steps.is_some()).map(|(file, _)| file);
        let latest = |models: &[&'a Settings]| {
            let latest = *models.iter().max_by_key(|model| model.model_steps)?;
            models.iter().all(|model| model.config.get("seed") == latest.config.get("seed")).then_some(latest)
        };
        let launched: Vec<_> = launched.collect();
        latest(&launched.iter().copied().chain(beside).collect::<Vec<_>>()).or_else(|| latest(&launched))
    }

    /// In order of authority: the model knows what it was given, and a log what was in force when it was written.
    pub fn records(&self, draft: &mut Draft) -> Vec<Record<'a>> {
        let logged: Vec<_> = draft.parts.iter_mut().flat_map(|part| part.log.configs.drain(..)).collect();
        let of_file = |(file, own): (&'a Settings, bool)| Record {
            place: names::split(&file.file).1.into(),
            config: Cow::Borrowed(&file.config),
            own,
        };
        let model = self.model(draft).map(|model| of_file((model, true)));
        let logged = logged.into_iter().map(|(place, config)| Record { place, config: Cow::Owned(config), own: true });
        let written = self.of(draft).filter(|(file, _)| file.model_steps.is_none()).map(of_file);
        model.into_iter().chain(logged).chain(written).collect()
    }
}

/// The event files in folders such as `PPO_2`, by the time of their first record. Stable-Baselines3 begins one right
/// after it has noted the time in the model, which ties the two together wherever the model was saved.
struct Launches<'a>(Vec<(f64, &'a str)>);

impl<'a> Launches<'a> {
    const LONGEST_WAIT: f64 = 2.0;

    fn new(drafts: &'a [Draft]) -> Self {
        let logs = drafts.iter().flat_map(|draft| &draft.parts).map(|part| &part.log);
        let logs = logs.filter(|log| log.format == Format::Events && names::is_launch(names::split(log.folder()).1));
        let mut starts: Vec<_> = logs.filter_map(|log| Some((log.start?, log.file.as_str()))).collect();
        starts.compact_sort_by(|one, other| one.0.total_cmp(&other.0));
        Self(starts)
    }

    /// None where trainings began too close together to tell.
    fn begun_at(&self, time: f64) -> Option<&'a str> {
        let (&(start, file), later) = self.0[self.0.partition_point(|launch| launch.0 < time)..].split_first()?;
        let wait = start - time;
        (wait < Self::LONGEST_WAIT && later.first().is_none_or(|next| next.0 - time > 10.0 * wait)).then_some(file)
    }
}
