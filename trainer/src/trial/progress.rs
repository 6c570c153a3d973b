//! Progress bars on stderr: one for all runs, and one for each run under way. Without a terminal they draw nothing.

use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use shared::series::Series;
use shared::text::number;

use super::summary::headline;

pub struct Progress {
    bars: MultiProgress,
    total: ProgressBar,
}

/// It leaves the screen when dropped.
pub struct RunBar(ProgressBar);

fn styled(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid").progress_chars("━╸ ")
}

impl Progress {
    pub fn new() -> Self {
        let bars = MultiProgress::new();
        let total = bars.add(ProgressBar::new(0).with_style(styled("{pos} of {len} runs done, {elapsed}{msg}")));
        Self { bars, total }
    }

    pub fn expect_runs(&self, count: usize) {
        self.total.inc_length(count as u64);
        if !self.bars.is_hidden() {
            self.total.enable_steady_tick(Duration::from_millis(200));
        }
    }

    /// Puts words after the count of runs.
    pub fn remark(&self, text: String) {
        self.total.set_message(text);
    }

    pub fn finish_run(&self) {
        self.total.inc(1);
    }

    /// Whether a run other than the caller's has yet to end.
    pub fn others_remain(&self) -> bool {
        self.total.length().is_some_and(|expected| self.total.position() + 1 < expected)
    }

    /// An outside command has no known budget, and gets a spinner.
    pub fn start_run(&self, id: &str, steps: Option<u64>) -> RunBar {
        let bar = match steps {
            Some(steps) => ProgressBar::new(steps)
                .with_style(styled("{prefix:>12} {bar:24.cyan} {human_pos:>9}/{human_len} {eta:>3} {wide_msg}")),
            None => ProgressBar::no_length().with_style(styled("{prefix:>12} {spinner} {elapsed} {wide_msg}")),
        };
        RunBar(self.bars.add(bar.with_prefix(id.to_owned())))
    }

    /// Lets `print` write to the terminal without the bars in its way.
    pub fn aside<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bars.suspend(print)
    }
}

impl Default for Progress {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.total.finish_and_clear();
    }
}

impl RunBar {
    pub fn show(&self, step: u64, series: &[Series]) {
        if !self.0.is_hidden() {
            self.0.set_position(step);
            self.0.set_message(
                headline(series).map(|(name, value)| format!("{name} {}", number(value))).unwrap_or_default(),
            );
        }
    }
}

impl Drop for RunBar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
