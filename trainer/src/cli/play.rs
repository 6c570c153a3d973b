//! `trainer play`: lets a person drive a built-in environment, and saves the episodes.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use shared::text::{count, number};

use crate::dataset::{self, Episode};
use crate::env::{self, BuiltIn, Ending, Outcome};
use crate::numerics::random::{self, Role};
use crate::screen::{self, Key, Pace, Screen};
use crate::system::message::did_you_mean;
use crate::system::output::{self, PendingFile};
use crate::training::Score;

#[derive(clap::Args)]
#[command(after_help = "Example:
  trainer play MountainCar-v0 --out drives
  trainer run bc-pendulum --set env=MountainCar-v0 --set offline.dataset=drives")]
pub struct Args {
    /// A built-in environment, such as CartPole-v1
    env: String,
    /// The folder that gets an .npz file for each episode; earlier ones are kept [default: ENV-episodes]
    #[arg(long, short, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// The base seed of the episodes [default: drawn]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    pace: Pace,
    /// Take one step for each key, and wait for the next
    #[arg(long, conflicts_with = "fps")]
    turns: bool,
}

/// The keys of an environment's controls, in their order.
fn keys(built_in: &BuiltIn) -> &'static [(Key, &'static str)] {
    const LEFT: (Key, &str) = (Key::Left, "← or a");
    const RIGHT: (Key, &str) = (Key::Right, "→ or d");
    if built_in.controls.len() == 2 { &[LEFT, RIGHT] } else { &[LEFT, (Key::Down, "↓ or s"), RIGHT] }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let built_in = env::built_in(&args.env).with_context(|| {
        let names = Vec::from_iter(env::names()).join(", ");
        format!("only {names} can be played, not `{}`{}", args.env, did_you_mean(&args.env, env::names()))
    })?;
    let folder = args.out.clone().unwrap_or_else(|| format!("{}-episodes", built_in.name).into());
    let seed = args.seed.map_or_else(random::draw_seed, Ok)?;
    let mut screen = Screen::open("trainer play")?;
    // Found out now rather than after an episode's effort.
    output::ensure_writable(&folder.join("episode"))?;
    let mut lines = Vec::new();
    let played = play(built_in, args, seed, &mut screen, &mut |episode, score| {
        let path = save(&folder, episode)?;
        let (steps, total) = (count(score.length as usize, "step"), number(score.total_reward));
        lines.push(format!("Saved {}: {steps}, return {total}", path.display()));
        Ok(lines[lines.len() - 1].clone())
    });
    drop(screen);
    lines.push(format!(
        "{} saved. To learn from them, set offline.dataset to {}.\n",
        count(lines.len(), "episode"),
        folder.display()
    ));
    output::print(&lines.join("\n"))?;
    screen::unless_quit(played)?;
    Ok(ExitCode::SUCCESS)
}

/// Goes on until the player quits. `keep` saves an episode's file, and says so.
fn play(
    built_in: &BuiltIn,
    args: &Args,
    seed: u64,
    screen: &mut Screen,
    keep: &mut dyn FnMut(&[u8], Score) -> Result<String>,
) -> Result<()> {
    let mut env = (built_in.make)(1);
    let (spaces, keys) = (env.spaces(), keys(built_in));
    let control_of = |pressed: Key| keys.iter().position(|(key, _)| *key == pressed);
    let (mut observation, mut outcome) = (vec![0.0; spaces.observations], [Outcome::default()]);
    let mut news = String::new();
    for index in 0.. {
        let (seed, task) =
            (random::derive(seed, Role::TrainingEpisode, &[0, index]), spaces.tasks.in_turn(index, false));
        env.reset(0, env::Start { seed, task }, &mut observation)?;
        let told = spaces.tasks.names.get(task).map(|name| format!("The task is {name}. ")).unwrap_or_default();
        let (mut episode, mut score, mut held) = (Episode::starting(&observation), Score::default(), None);
        while score.length == 0 || outcome[0].ending == Ending::Continues {
            let listed = keys.iter().zip(built_in.controls).enumerate().map(|(control, ((_, label), (_, meaning)))| {
                format!("{} {label}: {meaning}", if held == Some(control) { '●' } else { '○' })
            });
            // Terminals tell of no key's release.
            let advice = if held.is_none() { "Press one to start." } else { "A key holds until the next." };
            let below = [Vec::from_iter(listed).join("   "), format!("{told}{advice} q or Esc quits."), news.clone()];
            screen.show(built_in.name, &spaces, &observation, index as usize, score, &below)?;
            let patience = held.filter(|_| !args.turns).map(|_| args.pace.interval(built_in.name));
            let pressed = screen.wait(patience)?.and_then(control_of);
            held = pressed.or(held);
            let Some(control) = held.filter(|_| pressed.is_some() || !args.turns) else { continue };
            let action = [built_in.controls[control].0];
            env.step(&action, &mut observation, &mut outcome)?;
            score.add(outcome[0]);
            episode.push(&action, outcome[0].reward as f32, &observation, outcome[0].ending == Ending::Terminated);
        }
        news = keep(&dataset::encode(&[episode], &spaces)?, score)?;
    }
    Ok(())
}

/// Writes the file under the first free number.
fn save(folder: &Path, content: &[u8]) -> Result<PathBuf> {
    let mut paths = (1..).map(|number| folder.join(format!("episode-{number:04}.npz")));
    let path = paths.find(|path| !path.exists()).expect("numbers do not run out");
    PendingFile::holding(&path, content)?.keep_new()?;
    Ok(path)
}
