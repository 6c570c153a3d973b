//! Scenes as SVG, by plotters.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::palette;
use super::scene::{Anchor, FONT_SIZE, Label, Scene, Shape};
use crate::text::printable;

/// plotters takes whole coordinates, so it draws this many times too large and the view box scales it back.
const UNITS_PER_PIXEL: f32 = 10.0;

/// plotters divides a font's size by this when it writes SVG.
const LINE_HEIGHT: f32 = 1.24;

type Sheet<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

impl Scene {
    pub fn to_svg(&self) -> String {
        self.write_svg(|sheet| {
            sheet.fill(&ink(self.canvas.theme.background()))?;
            self.shapes.iter().try_for_each(|shape| draw_shape(sheet, shape))
        })
    }

    /// The text alone, to lay over shapes that a GPU drew.
    pub fn labels_to_svg(&self) -> String {
        self.write_svg(|_| Ok(()))
    }

    fn write_svg(&self, draw_ground: impl FnOnce(&Sheet) -> Drawn) -> String {
        let (width, height) = (units(self.canvas.width) as u32, units(self.canvas.height) as u32);
        let mut svg = String::new();
        {
            let sheet = SVGBackend::with_string(&mut svg, (width, height)).into_drawing_area();
            let drawn = draw_ground(&sheet)
                .and_then(|()| self.labels.iter().try_for_each(|label| draw_label(&sheet, label)))
                .and_then(|()| sheet.present());
            debug_assert!(drawn.is_ok(), "writing to a string cannot fail");
        }
        let root = format!(
            r#"width="{}" height="{}" stroke-linejoin="round" stroke-linecap="round""#,
            self.canvas.width, self.canvas.height
        );
        svg.replacen(&format!(r#"width="{width}" height="{height}""#), &root, 1)
    }
}

fn draw_shape(sheet: &Sheet, shape: &Shape) -> Drawn {
    match shape {
        Shape::Line { points, width, color } => {
            let points: Vec<_> = points.iter().copied().map(point).collect();
            sheet.draw(&PathElement::new(points, ink(*color).stroke_width(units(*width) as u32)))
        }
        Shape::Band { edges, color } => {
            let lower = edges.iter().map(|&[x, low, _]| point([x, low]));
            let upper = edges.iter().rev().map(|&[x, _, high]| point([x, high]));
            sheet.draw(&Polygon::new(lower.chain(upper).collect::<Vec<_>>(), ink(*color).filled()))
        }
        Shape::Dot { center, radius, color } => {
            sheet.draw(&Circle::new(point(*center), units(*radius), ink(*color).filled()))
        }
    }
}

fn draw_label(sheet: &Sheet, label: &Label) -> Drawn {
    let (side, turn) = match label.anchor {
        Anchor::Start => (HPos::Left, FontTransform::None),
        Anchor::Middle => (HPos::Center, FontTransform::None),
        Anchor::End => (HPos::Right, FontTransform::None),
        Anchor::Upright => (HPos::Center, FontTransform::Rotate270),
    };
    let size = f64::from(FONT_SIZE * LINE_HEIGHT * UNITS_PER_PIXEL);
    let font = FontDesc::new(FontFamily::SansSerif, size, FontStyle::Normal).transform(turn);
    let style = font.color(&ink(label.color)).pos(Pos::new(side, VPos::Center));
    sheet.draw_text(&printable(&label.text), &style, point(label.at))
}

fn units(pixels: f32) -> i32 {
    (pixels * UNITS_PER_PIXEL).round() as i32
}

fn point([x, y]: [f32; 2]) -> (i32, i32) {
    (units(x), units(y))
}

fn ink(palette::Color([red, green, blue, opacity]): palette::Color) -> RGBAColor {
    RGBAColor(red, green, blue, (f64::from(opacity) / 2.55).round() / 100.0)
}
