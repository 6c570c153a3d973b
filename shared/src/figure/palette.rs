//! Colours. The lines' follow Okabe and Ito's, which stay apart under every common colour blindness.

use serde::{Deserialize, Serialize};

/// On a light ground and on a dark one.
const LINES: [(u32, u32); COLORS] = [
    (0x0072b2, 0x56b4e9),
    (0xd55e00, 0xe69f00),
    (0x009e73, 0x2fc79c),
    (0xb5558b, 0xcc79a7),
    (0x444444, 0xcccccc),
    (0x56b4e9, 0x3f7fe0),
    (0xe69f00, 0xe8643c),
    (0x8c7a00, 0xf0e442),
];

/// How many lines can each have their own colour.
pub const COLORS: usize = 8;

/// Red, green, blue and opacity, in sRGB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Color(pub [u8; 4]);

impl Color {
    const fn hex(rgb: u32) -> Self {
        let [_, red, green, blue] = rgb.to_be_bytes();
        Self([red, green, blue, 255])
    }

    pub fn faded(self, opacity: f32) -> Self {
        let [red, green, blue, _] = self.0;
        Self([red, green, blue, (opacity * 255.0) as u8])
    }

    pub fn css(self) -> String {
        format!("#{:08x}", u32::from_be_bytes(self.0))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Theme {
    #[default]
    Light,
    Dark,
}

impl Theme {
    fn pick(self, light: u32, dark: u32) -> Color {
        Color::hex(if self == Self::Light { light } else { dark })
    }

    /// The baseline has place 0 and the new side 1. Further candidates share the other colours in turn.
    pub fn line(self, place: usize) -> Color {
        let (light, dark) = LINES[if place < 2 { place } else { 2 + (place - 2) % (COLORS - 2) }];
        self.pick(light, dark)
    }

    /// Equal to `--surface` in web/style.css.
    pub fn background(self) -> Color {
        self.pick(0xffffff, 0x191d24)
    }

    pub fn grid(self) -> Color {
        self.pick(0xe9ecf0, 0x272d37)
    }

    pub fn text(self) -> Color {
        self.pick(0x1b2028, 0xe6e9ee)
    }

    pub fn muted(self) -> Color {
        self.pick(0x5b6573, 0x9aa4b2)
    }
}
