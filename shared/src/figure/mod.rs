//! Charts, from runs to shapes.
//!
//! A [`Chart`] holds every point of one series in data units. A [`Scene`] is a window of it reduced to the pixels at
//! hand. The viewer's GPU and plotters' SVG draw the same scene, so a figure shows what the screen showed.

mod abscissa;
mod axis;
mod chart;
mod evidence;
mod palette;
mod reduce;
mod scene;
mod spec;
mod svg;
mod task_maps;
#[cfg(test)]
mod tests;

pub use abscissa::XAxis;
pub use axis::Span;
pub use chart::{Chart, Reading};
pub use evidence::headline;
pub use palette::{COLORS, Color, Theme};
pub use scene::{Area, Canvas, Scene, Shape};
pub use spec::{Mode, Side, Spec, is_sought, run_color};
pub use task_maps::{Layer, Rows, Sharing, TaskMaps, task_measure};
