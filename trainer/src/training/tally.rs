//! What evaluation episodes add up to.

use super::Score;
use crate::env::Tasks;
use crate::experience::Journal;

fn mean(scores: &[Score], of: impl Fn(&Score) -> f64) -> f64 {
    shared::stats::mean(&Vec::from_iter(scores.iter().map(of)))
}

/// Logs the mean return and the rate of success, under names that end with `suffix`. Returns the former.
fn log_outcomes(journal: &mut Journal, step: u64, scores: &[Score], suffix: &str) -> f64 {
    let score = mean(scores, |score| score.total_reward);
    journal.log(&format!("{}{suffix}", super::EVAL_RETURN), step, score);
    if scores.iter().any(|score| score.success.is_some()) {
        journal.log(&format!("eval/success{suffix}"), step, mean(scores, |score| (score.success == Some(true)).into()));
    }
    score
}

/// Returns the mean return.
pub fn log_overall(journal: &mut Journal, step: u64, scores: &[Score]) -> f64 {
    let score = log_outcomes(journal, step, scores, "");
    journal.log("eval/episode_length", step, mean(scores, |score| score.length.into()));
    score
}

pub fn log_each_task(journal: &mut Journal, step: u64, scores: &[Score], tasks: &Tasks) {
    for (task, name) in tasks.names.iter().enumerate() {
        let own: Vec<Score> = scores.iter().filter(|score| score.task == task).copied().collect();
        if !own.is_empty() {
            log_outcomes(journal, step, &own, &format!("/{name}"));
        }
    }
}
