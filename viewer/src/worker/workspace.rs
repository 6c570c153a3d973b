//! The runs, which of them are selected, and what has been worked out about those.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::io::{self, Write};

use shared::compare::{Comparison, Options, Verdict, compare};
use shared::export;
use shared::figure::{Chart, Side, Spec};
use shared::series::Series;
use shared::snapshot::{Group, Study};

use super::experiment::two_trials;
use super::regroup::regroup;
use crate::protocol::Selection;

/// More than fit on any screen. A chart holds a copy of its series, so they are not all kept.
const CHARTS_KEPT: usize = 40;
const CHART_BYTES_KEPT: usize = 1 << 30;

/// How far past the last group a new one may be put.
const MOST_GAPS: usize = 16;

#[derive(Default)]
pub struct Workspace {
    pub studies: Vec<Study<'static>>,
    /// Of each study as it was given.
    verdicts: OnceCell<Vec<Option<Verdict>>>,
    selection: Selection,
    /// Stands in for the selected study while its runs are grouped by a setting or by trial.
    regrouped: Option<Study<'static>>,
    /// Whether the sides are two trials of one experiment.
    pub has_leaderboard: bool,
    /// The study's groups as sides: the baseline, the new side, then the rest.
    pub order: Vec<usize>,
    /// Of the first two sides.
    pub comparison: Option<Result<Comparison, String>>,
    /// The most recently used last.
    charts: VecDeque<(Spec, Chart)>,
}

impl Workspace {
    pub fn open(&mut self, studies: Vec<Study<'static>>) {
        *self = Self { studies, ..Self::default() };
    }

    pub fn put(&mut self, study: usize, index: usize, group: Group<'static>) {
        let groups = self.edit(study);
        // An index from a hand-written URL may be anything.
        let index = index.min(groups.len().max(MOST_GAPS));
        groups.resize_with(groups.len().max(index + 1), Group::default);
        groups[index] = group;
    }

    pub fn remove(&mut self, study: usize, index: usize) {
        let groups = self.edit(study);
        if groups.len() > 2 && index < groups.len() {
            groups.remove(index);
        } else if let Some(group) = groups.get_mut(index) {
            *group = Group::default();
        }
    }

    /// Forgets all that was worked out, until the next selection.
    fn edit(&mut self, study: usize) -> &mut Vec<Group<'static>> {
        let studies = std::mem::take(&mut self.studies);
        self.open(studies);
        let study = self.existing(study);
        &mut self.studies[study].groups
    }

    /// The index of a study that exists and has two groups, if only empty ones.
    fn existing(&mut self, study: usize) -> usize {
        if self.studies.is_empty() {
            self.studies.push(Study::default());
        }
        let study = study.min(self.studies.len() - 1);
        let groups = &mut self.studies[study].groups;
        groups.resize_with(groups.len().max(2), Group::default);
        study
    }

    pub fn select(&mut self, mut selection: Selection) {
        selection.study = self.existing(selection.study);
        let grouping = |of: &Selection| (of.study, of.group_by.clone(), of.trials.clone());
        if self.regrouped.is_none() || grouping(&selection) != grouping(&self.selection) {
            let study = &self.studies[selection.study];
            let trials = two_trials(study, selection.trials.as_ref());
            self.has_leaderboard = trials.is_some();
            let by_setting = || regroup(study, selection.group_by.as_ref()?);
            self.regrouped = trials.or_else(|| study.with_champions()).or_else(by_setting);
        }
        self.selection = selection;
        let count = self.study().map_or(0, |study| study.groups.len());
        self.order.clear();
        for group in [self.selection.baseline, self.selection.new].into_iter().chain(0..count) {
            if group < count && !self.order.contains(&group) {
                self.order.push(group);
            }
        }
        self.comparison = self.compare(1);
        self.charts.clear();
    }

    pub fn verdicts(&self) -> &[Option<Verdict>] {
        let verdict = |study: &Study| {
            let [baseline, new, ..] = &study.groups[..] else { return None };
            Some(compare(&baseline.runs, &new.runs, &study.options).ok()?.verdict)
        };
        self.verdicts.get_or_init(|| self.studies.iter().map(verdict).collect())
    }

    /// As it was loaded, however its runs are grouped now.
    pub fn original_study(&self) -> Option<&Study<'static>> {
        self.studies.get(self.selection.study)
    }

    pub fn study(&self) -> Option<&Study<'static>> {
        self.regrouped.as_ref().or(self.original_study())
    }

    pub fn sides(&self) -> Vec<Side<'_>> {
        self.study().map(|study| study.sides(self.order.iter().copied())).unwrap_or_default()
    }

    pub fn compared(&self) -> Option<&Comparison> {
        self.comparison.as_ref()?.as_ref().ok()
    }

    /// Holds a side against the baseline. None while either has no runs.
    pub fn compare(&self, side: usize) -> Option<Result<Comparison, String>> {
        let sides = self.sides();
        let [baseline, new] = [sides.first()?.runs, sides.get(side)?.runs];
        let given = self.study()?.options.clone();
        let mut options = match &self.selection.metric {
            // A margin and a direction belong to the metric that they were given for.
            Some(metric) if given.metric.as_ref() != Some(metric) => {
                Options { metric: Some(metric.clone()), margin: None, lower_is_better: None, ..given }
            }
            _ => given,
        };
        options.margin = self.selection.margin.or(options.margin);
        // These were judged on the runs that were given as the new side.
        if self.order[side] != 1 || self.regrouped.is_some() {
            options.judged_gates.clear();
        }
        if self.order[side] == 0 {
            options.map.iter_mut().for_each(|(old, new)| std::mem::swap(old, new));
        }
        if baseline.is_empty() || new.is_empty() {
            return None;
        }
        Some(compare(baseline, new, &options).map_err(|why| why.to_string()))
    }

    pub fn chart(&mut self, spec: Spec) -> &Chart {
        let kept = self.charts.iter().position(|(other, _)| other.series == spec.series);
        // An outdated chart is dropped before the new one takes its memory.
        let kept = kept.and_then(|index| self.charts.remove(index)).filter(|(other, _)| *other == spec);
        let chart = kept.map_or_else(|| Chart::new(&self.sides(), self.compared(), &spec), |(_, chart)| chart);
        let mut bytes = self.charts.iter().fold(chart.bytes(), |sum, (_, kept)| sum + kept.bytes());
        while (self.charts.len() == CHARTS_KEPT || bytes > CHART_BYTES_KEPT)
            && let Some((_, oldest)) = self.charts.pop_front()
        {
            bytes -= oldest.bytes();
        }
        self.charts.push_back((spec, chart));
        &self.charts[self.charts.len() - 1].1
    }

    /// Every point, as `trainer export` writes them, with each run's side before its name.
    pub fn table(&self, series: Option<&str>, file: impl Write) -> io::Result<()> {
        let mut runs: Vec<(String, &[Series])> = Vec::new();
        for side in self.sides() {
            runs.extend(side.runs.iter().map(|run| {
                let only = |name| side.series_of(run, name).map_or(&[][..], std::slice::from_ref);
                (format!("{}/{}", side.name, run.name), series.map_or(&run.series[..], only))
            }));
        }
        export::points_of(runs.iter().flat_map(|(name, all)| all.iter().map(|series| (name.as_str(), series))), file)
    }
}
