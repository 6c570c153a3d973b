//! The whole terminal, for showing an episode as it goes and hearing keys.

mod picture;

use std::io::{IsTerminal, Write, stdin, stdout};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, queue};
use shared::text::{number, printable};

use crate::env::{self, Spaces};
use crate::system::interrupt;
use crate::training::Score;

/// How soon a signal is seen while no key comes.
const GLANCE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[group(skip)]
pub struct Pace {
    /// Steps shown a second [default: what suits the environment]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    fps: Option<u32>,
}

impl Pace {
    pub fn interval(&self, env: &str) -> Duration {
        Duration::from_secs(1) / self.fps.or(env::built_in(env).map(|built_in| built_in.steps_a_second)).unwrap_or(30)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    Left,
    Down,
    Right,
}

/// Not a failure: it unwinds from whatever was being shown.
#[derive(Debug, thiserror::Error)]
#[error("stopped")]
struct Quit;

pub fn unless_quit(shown: Result<()>) -> Result<()> {
    shown.or_else(|error| if error.is::<Quit>() { Ok(()) } else { Err(error) })
}

/// The terminal is as it was once this is dropped.
pub struct Screen(());

impl Screen {
    pub fn open(purpose: &str) -> Result<Self> {
        ensure!(
            stdin().is_terminal() && stdout().is_terminal(),
            "`{purpose}` needs a terminal; run it without a pipe or redirection"
        );
        interrupt::listen()?;
        terminal::enable_raw_mode()?;
        let screen = Self(());
        execute!(stdout(), EnterAlternateScreen, cursor::Hide)?;
        Ok(screen)
    }

    /// `episode` counts from 0.
    pub fn show(
        &mut self,
        env: &str,
        spaces: &Spaces,
        frame: &[f32],
        episode: usize,
        score: Score,
        below: &[String],
    ) -> Result<()> {
        let (columns, rows) = console::Term::stdout()
            .size_checked()
            .map_or((80, 24), |(rows, columns)| (columns.into(), usize::from(rows)));
        let total = number(score.total_reward);
        let title = format!("{}   episode {}   step {}   return {total}", printable(env), episode + 1, score.length);
        let picture = picture::draw(env, spaces, frame, (columns, rows.saturating_sub(below.len() + 1)));
        let mut text = Vec::new();
        for (row, line) in (0..).zip([title].iter().chain(&picture).chain(below)) {
            queue!(text, cursor::MoveTo(0, row), Clear(ClearType::UntilNewLine))?;
            text.extend(console::truncate_str(line, columns, "").bytes());
        }
        queue!(text, Clear(ClearType::FromCursorDown))?;
        stdout().write_all(&text)?;
        Ok(stdout().flush()?)
    }

    /// Returns the last key pressed within the time, or with no time given, the first key there is.
    pub fn wait(&mut self, time: Option<Duration>) -> Result<Option<Key>> {
        let (deadline, mut last) = (time.map(|time| Instant::now() + time), None);
        loop {
            ensure!(!interrupt::requested(), Quit);
            let left = deadline.map_or(GLANCE, |deadline| deadline.saturating_duration_since(Instant::now()));
            if event::poll(left.min(GLANCE))? {
                last = key(&event::read()?)?.or(last);
                if deadline.is_none() {
                    return Ok(last);
                }
            } else if left.is_zero() {
                return Ok(last);
            }
        }
    }
}

fn key(event: &Event) -> Result<Option<Key>> {
    let Event::Key(pressed) = event else { return Ok(None) };
    Ok(match pressed.code {
        KeyCode::Char('c' | 'd') if pressed.modifiers.contains(KeyModifiers::CONTROL) => bail!(Quit),
        KeyCode::Esc | KeyCode::Char('q' | 'Q') => bail!(Quit),
        KeyCode::Left | KeyCode::Char('a' | 'A') => Some(Key::Left),
        KeyCode::Down | KeyCode::Char('s' | 'S' | ' ') => Some(Key::Down),
        KeyCode::Right | KeyCode::Char('d' | 'D') => Some(Key::Right),
        _ => None,
    })
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = (execute!(stdout(), cursor::Show, LeaveAlternateScreen), terminal::disable_raw_mode());
    }
}
