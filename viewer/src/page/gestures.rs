//! Zooming, panning and pointing, by mouse, touch and keyboard. All charts share one window and one crosshair.

use leptos::ev::{KeyboardEvent, MouseEvent, PointerEvent, WheelEvent};
use leptos::html::Div;
use leptos::prelude::*;
use shared::figure::Span;

use super::app::App;
use crate::protocol::Geometry;

/// In CSS pixels. A shorter drag is a click.
const LEAST_DRAG: f32 = 6.0;

#[derive(Clone, Copy)]
enum Drag {
    Select,
    Pan,
}

#[derive(Clone, Copy)]
pub struct Gestures {
    app: App,
    surface: NodeRef<Div>,
    geometry: RwSignal<Option<Geometry>>,
    /// The drag under way, and the pixel where a selection began or that a pan last reached.
    drag: StoredValue<Option<(Drag, f32)>>,
    /// The pixels between which a selection lies.
    pub selected: RwSignal<Option<(f32, f32)>>,
    /// Whether this chart placed the crosshair.
    pub pointed: RwSignal<bool>,
}

impl Gestures {
    pub fn new(app: App, surface: NodeRef<Div>, geometry: RwSignal<Option<Geometry>>) -> Self {
        let (drag, selected, pointed) = Default::default();
        Self { app, surface, geometry, drag, selected, pointed }
    }

    /// The geometry with the state's window, which is ahead of the picture while the worker draws.
    fn latest(self) -> Option<Geometry> {
        let drawn = self.geometry.get_untracked()?;
        Some(Geometry { window: self.app.state.read_untracked().window().unwrap_or(drawn.extent), ..drawn })
    }

    fn pixel(self, event: &MouseEvent) -> f32 {
        let left = self.surface.get_untracked().map_or(0.0, |surface| surface.get_bounding_client_rect().left());
        (f64::from(event.client_x()) - left) as f32
    }

    pub fn press(self, event: &PointerEvent) {
        if event.button() != 0 {
            return;
        }
        self.surface.get_untracked().map(|surface| surface.set_pointer_capture(event.pointer_id()));
        self.drag.set_value(Some((if event.shift_key() { Drag::Pan } else { Drag::Select }, self.pixel(event))));
        self.glide(event);
    }

    pub fn glide(self, event: &PointerEvent) {
        let Some(geometry) = self.latest() else { return };
        let pixel = self.pixel(event);
        match self.drag.get_value() {
            Some((Drag::Select, start)) => self.selected.set(Some((start, pixel))),
            Some((Drag::Pan, last)) => {
                self.drag.set_value(Some((Drag::Pan, pixel)));
                return self.pan(geometry, fraction_at(geometry, last) - fraction_at(geometry, pixel));
            }
            None => {}
        }
        self.point(geometry, fraction_at(geometry, pixel));
    }

    pub fn release(self) {
        if let Some(((start, end), geometry)) = self.selected.get_untracked().zip(self.latest())
            && (end - start).abs() >= LEAST_DRAG
        {
            let x = |pixel| geometry.window.at(fraction_at(geometry, pixel).clamp(0.0, 1.0));
            self.show(geometry, Span { from: x(start.min(end)), to: x(start.max(end)) });
        }
        self.end_drag();
    }

    pub fn leave(self) {
        self.end_drag();
        if self.pointed.get_untracked() {
            self.pointed.set(false);
            self.app.crosshair.set(None);
        }
    }

    fn end_drag(self) {
        self.drag.set_value(None);
        self.selected.set(None);
    }

    /// A plain wheel scrolls the page. A pinch on a touchpad arrives as a wheel with Ctrl.
    pub fn scroll(self, event: &WheelEvent) {
        let Some(geometry) = self.latest() else { return };
        let (across, down) = (event.delta_x(), event.delta_y());
        if event.ctrl_key() || event.meta_key() {
            let anchor = fraction_at(geometry, self.pixel(event)).clamp(0.0, 1.0);
            self.zoom(geometry, anchor, (down.clamp(-30.0, 30.0) / 100.0).exp());
        } else if across.abs() > down.abs() {
            self.pan(geometry, across / f64::from(geometry.plot.right - geometry.plot.left));
        } else {
            return;
        }
        event.prevent_default();
    }

    pub fn key(self, event: &KeyboardEvent) {
        let Some(geometry) = self.latest().filter(|_| !(event.ctrl_key() || event.meta_key() || event.alt_key()))
        else {
            return;
        };
        let crosshair = self.app.crosshair.get_untracked().filter(|&x| geometry.window.contains(x));
        let anchor = crosshair.map_or(0.5, |x| geometry.window.fraction_of(x));
        match (event.key().as_str(), event.shift_key()) {
            ("+" | "=", _) => self.zoom(geometry, anchor, 0.5),
            ("-", _) => self.zoom(geometry, anchor, 2.0),
            ("0", _) => self.app.state.write().set_window(None),
            ("ArrowLeft", true) => self.pan(geometry, -0.2),
            ("ArrowRight", true) => self.pan(geometry, 0.2),
            ("ArrowLeft", false) => self.point(geometry, anchor - 0.02),
            ("ArrowRight", false) => self.point(geometry, anchor + 0.02),
            ("Home", _) => self.point(geometry, 0.0),
            ("End", _) => self.point(geometry, 1.0),
            ("Escape", _) => self.leave(),
            _ => return,
        }
        event.prevent_default();
    }

    fn point(self, geometry: Geometry, fraction: f64) {
        self.app.crosshair.set(Some(geometry.window.at(fraction.clamp(0.0, 1.0))));
        self.pointed.set(true);
    }

    /// Scales the window by `factor`, holding still the x that is `anchor` of the way across it.
    fn zoom(self, geometry: Geometry, anchor: f64, factor: f64) {
        let window = geometry.window;
        self.show(
            geometry,
            Span { from: window.at(anchor * (1.0 - factor)), to: window.at(anchor + (1.0 - anchor) * factor) },
        );
    }

    fn pan(self, geometry: Geometry, windows: f64) {
        self.show(geometry, Span { from: geometry.window.at(windows), to: geometry.window.at(1.0 + windows) });
    }

    /// Sets the window, slid back inside the data.
    fn show(self, Geometry { extent, .. }: Geometry, window: Span) {
        let length = window.length();
        if length <= extent.to.abs() * 1e-10 {
            return;
        }
        let from = window.from.min(extent.to - length).max(extent.from);
        // Digits far finer than a pixel would only lengthen the URL.
        let scale = 10f64.powf(5.0 - length.log10().floor()).max(1.0);
        let [from, to] = [from, from + length].map(|end| (end * scale).round() / scale);
        self.app.state.write().set_window((length < extent.length() * 0.9999).then_some(Span { from, to }));
    }
}

fn fraction_at(Geometry { plot, .. }: Geometry, pixel: f32) -> f64 {
    f64::from((pixel - plot.left) / (plot.right - plot.left))
}
