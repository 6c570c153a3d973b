//! An observation as lines of text.

use shared::text::number;

use crate::env::{self, Image, Spaces, Stroke};

/// A built-in environment's scene, an image in shades, or else the observation's numbers. A cell is taken to be twice as
/// high as wide.
pub fn draw(env: &str, spaces: &Spaces, frame: &[f32], (columns, rows): (usize, usize)) -> Vec<String> {
    let strokes = env::built_in(env).map(|built_in| (built_in.draw)(frame)).unwrap_or_default();
    match spaces.image {
        Some(image) => shades(image, frame, columns, rows),
        None if strokes.is_empty() => numbers(frame, columns, rows),
        None => scene(&strokes, rows.min(columns / 4).max(1)),
    }
}

/// Braille characters have two dots across and four down, which makes the dots square.
fn scene(strokes: &[Stroke], rows: usize) -> Vec<String> {
    const BITS: [[u32; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];
    let mut cells = vec![vec![0; 4 * rows]; rows];
    for pair in strokes.iter().flat_map(|stroke| stroke.windows(2)) {
        let [(x0, y0), (x1, y1)] =
            [pair[0], pair[1]].map(|(x, y)| (2.0 * rows as f32 * (x + 2.0), 2.0 * rows as f32 * (1.0 - y)));
        let dots = 1 + ((x1 - x0).abs().max((y1 - y0).abs()) as usize).min(16 * rows);
        let along = (0..=dots)
            .map(|dot| dot as f32 / dots as f32)
            .map(|share| (x0 + share * (x1 - x0), y0 + share * (y1 - y0)));
        for (x, y) in along.filter(|&(x, y)| x >= 0.0 && y >= 0.0).map(|(x, y)| (x as usize, y as usize)) {
            if let Some(cell) = cells.get_mut(y / 4).and_then(|row| row.get_mut(x / 2)) {
                *cell |= BITS[y % 4][x % 2];
            }
        }
    }
    let character = |bits: u32| char::from_u32(0x2800 + bits).filter(|_| bits > 0).unwrap_or(' ');
    cells.into_iter().map(|row| row.into_iter().map(character).collect()).collect()
}

/// Each cell shows the pixel under it that is furthest from the image's median, so that a small ball is not lost.
fn shades(Image { height, width, .. }: Image, frame: &[f32], columns: usize, rows: usize) -> Vec<String> {
    const SHADES: [char; 5] = [' ', '░', '▒', '▓', '█'];
    let mut pixels: Vec<f64> = frame[..height * width].iter().map(|&pixel| pixel.into()).collect();
    let background = shared::stats::median(&mut pixels) as f32;
    let contrast = |ys: std::ops::Range<usize>, xs: std::ops::Range<usize>| {
        ys.flat_map(|y| &frame[y * width..][xs.clone()])
            .fold(0.0f32, |most, pixel| most.max((pixel - background).abs()))
    };
    let strongest = contrast(0..height, 0..width);
    let rows = rows.min(columns * height / (2 * width)).max(1);
    // Whole cells to a pixel, where there is room for that.
    let rows = if rows > height { rows - rows % height } else { rows };
    let columns = (2 * rows * width / height).max(1);
    let span = |cell: usize, cells: usize, length: usize| cell * length / cells..((cell + 1) * length).div_ceil(cells);
    let shade = |row, column| {
        SHADES[((4.0 * contrast(span(row, rows, height), span(column, columns, width)) / strongest).ceil() as usize)
            .min(4)]
    };
    (0..rows).map(|row| format!("│{}│", String::from_iter((0..columns).map(|column| shade(row, column))))).collect()
}

fn numbers(frame: &[f32], columns: usize, rows: usize) -> Vec<String> {
    const CELL: usize = 18;
    let cells: Vec<String> =
        frame.iter().enumerate().map(|(at, &value)| format!("{at:>4}: {:<12}", number(value.into()))).collect();
    cells.chunks((columns / CELL).max(1)).take(rows).map(<[String]>::concat).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pendulum_points_where_its_observation_says_and_a_lone_pixel_survives_shrinking() {
        let spaces = (env::built_in("Pendulum-v1").unwrap().make)(1).spaces();
        let inked = |observation: [f32; 3]| {
            Vec::from_iter(
                draw("Pendulum-v1", &spaces, &observation, (80, 5)).iter().map(|line| !line.trim().is_empty()),
            )
        };
        assert_eq!(inked([1.0, 0.0, 0.0]), [true, true, true, false, false]);
        assert_eq!(inked([-1.0, 0.0, 0.0]), [false, false, true, true, true]);

        let mut frame = vec![87.0; 84 * 84];
        frame[83 * 84] = 236.0;
        let image = Image { channels: 1, height: 84, width: 84, bytes: true };
        assert_eq!(shades(image, &frame, 80, 2), ["│    │", "│█   │"]);
    }
}
