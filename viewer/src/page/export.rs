//! Saving figures and tables.

use leptos::prelude::*;
use shared::figure::Canvas;
use wasm_bindgen::JsValue;

use super::app::App;
use super::link::{exchange, settle};
use crate::browser;
use crate::protocol::Request;

#[derive(Clone, Copy)]
pub enum Format {
    Svg,
    Png,
}

/// Saves a chart as it is zoomed, scaled and smoothed on the page.
pub fn figure(app: App, series: String, format: Format) {
    let name = file_stem(&series);
    let canvas = app.state.with_untracked(|state| Canvas { window: state.window(), log: state.log, ..Canvas::PAPER });
    let request = Request::Figure(untrack(|| app.spec(series)), canvas);
    app.attempt(async move {
        let ((), svg) = exchange(request, &JsValue::NULL).await?;
        match format {
            Format::Svg => browser::save(&format!("{name}.svg"), &svg, "image/svg+xml"),
            Format::Png => {
                let png = settle(browser::rasterize(&svg, canvas.density)).await?;
                browser::save(&format!("{name}.png"), &png, "image/png");
            }
        }
        Ok(())
    });
}

/// Saves every point of one series, or of all.
pub fn table(app: App, series: Option<String>) {
    let name = series.as_deref().map_or("lockstep".into(), file_stem);
    app.attempt(async move {
        let ((), csv) = exchange(Request::Table(series), &JsValue::NULL).await?;
        browser::save(&format!("{name}.csv"), &csv, "text/csv");
        Ok(())
    });
}

fn file_stem(series: &str) -> String {
    series.replace(|letter: char| !letter.is_alphanumeric() && letter != '_', "-")
}
