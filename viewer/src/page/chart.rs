//! One chart. While it is on screen it keeps asking the worker for the latest picture, one at a time.

use js_sys::{Array, Reflect};
use leptos::html::{Canvas as CanvasElement, Div};
use leptos::prelude::*;
use shared::figure::{Canvas, Mode, Spec};
use shared::text::steps;
use wasm_bindgen::prelude::*;
use web_sys::{
    Element, ImageBitmapRenderingContext, IntersectionObserver, IntersectionObserverEntry, IntersectionObserverInit,
    ResizeObserver,
};

use super::app::App;
use super::export::{self, Format};
use super::gestures::Gestures;
use super::link;
use super::sides::side_style;
use crate::protocol::{Frame, Geometry, Readout, Request};

/// More lines than this would cover the chart that they describe.
const MOST_READINGS: usize = 10;

pub fn chart(app: App, series: String, large: bool) -> AnyView {
    let (surface, layers) = (NodeRef::<Div>::new(), Layers::default());
    let size = size_on_screen(surface);
    let name = StoredValue::new(series.clone());
    let spec = Memo::new(move |_| app.spec(name.get_value()));
    let canvas = Memo::new(move |_| {
        let ([width, height], state) = (size.get()?, app.state.read());
        let (density, theme) = (app.density.get(), app.theme.get());
        Some(Canvas { width, height, density, theme, window: state.window(), log: state.log, captioned: false })
    });

    let geometry = RwSignal::new(None);
    let request = move || {
        app.overview.track();
        Some(Request::Draw(spec.get(), canvas.get()?))
    };
    let gestures = Gestures::new(app, surface, geometry);
    let is_urgent = move || large || gestures.pointed.try_get_untracked() == Some(true);
    let busy = keep_asking(app, request, is_urgent, move |frame: Frame, picture| {
        layers.show(&picture, &frame.labels);
        geometry.try_set(Some(frame.geometry));
        if *app.renderer.read_untracked() != frame.renderer {
            app.renderer.set(frame.renderer);
        }
    });
    // Hundreds of pictures that nobody sees would fill the GPU's memory.
    Effect::new(move || {
        if size.get().is_none() && geometry.read_untracked().is_some() {
            layers.show(&JsValue::NULL, "");
            geometry.set(None);
        }
    });

    let label = move || match app.overview.read().comparison().and_then(|comparison| comparison.parts_at(&series)) {
        Some(step) => format!("{series}, differs from step {}", steps(step)),
        None => series.clone(),
    };
    let crosshair = move || {
        let Geometry { plot, window, .. } = geometry.get()?;
        let x = app.crosshair.get().filter(|&x| window.contains(x))?;
        let left = plot.left + window.fraction_of(x) as f32 * (plot.right - plot.left);
        Some(format!("display:block;transform:translateX({left}px)"))
    };
    let selection = move || {
        let (from, to) = gestures.selected.get()?;
        Some(format!("display:block;left:{}px;width:{}px", from.min(to), (to - from).abs()))
    };
    view! {
        <figure class="chart card" class:large=large data-series=name.get_value()>
            {caption(app, name, large)}
            <div
                class="surface"
                node_ref=surface
                tabindex="0"
                role="application"
                aria-roledescription="chart"
                aria-label=label
                aria-describedby="chart-help"
                aria-busy=move || (busy.get() || geometry.read().is_none()).to_string()
                on:pointerdown=move |event| gestures.press(&event)
                on:pointermove=move |event| gestures.glide(&event)
                on:pointerup=move |_| gestures.release()
                on:pointercancel=move |_| gestures.leave()
                on:pointerleave=move |event| if event.pointer_type() != "touch" { gestures.leave() }
                on:blur=move |_| gestures.leave()
                on:dblclick=move |_| app.state.write().set_window(None)
                on:wheel=move |event| gestures.scroll(&event)
                on:keydown=move |event| gestures.key(&event)
            >
                <canvas node_ref=layers.bitmap></canvas>
                <div class="drawing" aria-hidden="true" node_ref=layers.drawing></div>
                <div class="crosshair" style=move || crosshair().unwrap_or_default()></div>
                <div class="selection" style=move || selection().unwrap_or_default()></div>
                <div role="status">{readout(app, spec, gestures.pointed, geometry)}</div>
            </div>
        </figure>
    }
    .into_any()
}

fn caption(app: App, name: StoredValue<String>, large: bool) -> AnyView {
    let described = move || app.style.with(|style| (large || style.mode == Mode::Difference).then(|| style.caption()));
    let chosen = large.then(|| app.part(|state| state.chart.is_some()));
    let restore = move |_| app.enlarge(None);
    let enlarge = move |_| app.enlarge(Some(name.get_value()));
    let save = move |format| move |_| export::figure(app, name.get_value(), format);
    view! {
        <figcaption>
            <b title=name.get_value()>{name.get_value()}</b>
            <span class="muted">{described}</span>
            <span class="actions">
                {(!large).then(|| view! { <button class="quiet" on:click=enlarge>"Enlarge"</button> })}
                <button class="quiet" title="Save as an SVG figure" on:click=save(Format::Svg)>"SVG"</button>
                <button class="quiet" title="Save as a PNG figure" on:click=save(Format::Png)>"PNG"</button>
                <button class="quiet" title="Save every point" on:click=move |_| export::table(app, Some(name.get_value()))>"CSV"</button>
                {chosen.map(|chosen| view! {
                    <button class="quiet" hidden=move || !chosen.get() aria-label="Back to the verdict's chart" on:click=restore>"×"</button>
                })}
            </span>
        </figcaption>
    }
    .into_any()
}

/// The values under the crosshair, in the chart that is pointed at.
fn readout(app: App, spec: Memo<Spec>, pointed: RwSignal<bool>, geometry: RwSignal<Option<Geometry>>) -> AnyView {
    let readings = RwSignal::new(Vec::new());
    let request = move || {
        let x = pointed.get().then(|| app.crosshair.get())??;
        Some(Request::Read(spec.get(), x))
    };
    keep_asking(app, request, || true, move |found: Vec<Readout>, _| drop(readings.try_set(found)));
    let line = |reading: &Readout| {
        view! {
            <tr style=side_style(reading.color)>
                <td class="keyed">{reading.label.clone()}</td>
                <td class="number"><b>{reading.value.clone()}</b></td>
                <td class="number muted">{reading.x.clone()}</td>
                <td class="muted">{reading.detail.clone()}</td>
            </tr>
        }
    };
    let table = move || {
        let x = pointed.get().then(|| app.crosshair.get())??;
        let readings = readings.read();
        let leftward = geometry.get()?.window.fraction_of(x) > 0.5;
        // The highest and the lowest are the ones that the eye looks for.
        let hidden = MOST_READINGS / 2..readings.len().saturating_sub(MOST_READINGS / 2);
        let shown = readings.iter().enumerate().filter(|(index, _)| !hidden.contains(index));
        let more = (!hidden.is_empty()).then(|| view! { <caption>{hidden.len()} " more lie between"</caption> });
        (!readings.is_empty()).then(|| {
            view! {
                <table class="readout" class:leftward=leftward>
                    {more}
                    <tr class="muted"><td></td><td class="number">"value"</td><td class="number">{spec.read().x.label()}</td></tr>
                    {shown.map(|(_, reading)| line(reading)).collect_view()}
                </table>
            }
        })
    };
    table.into_any()
}

/// Sends `request` whenever it changes, but never while a reply is due, so a slow worker skips to the latest.
/// The signal says whether one is due.
fn keep_asking<T: serde::de::DeserializeOwned>(
    app: App,
    request: impl Fn() -> Option<Request> + 'static,
    is_urgent: impl Fn() -> bool + Copy + 'static,
    receive: impl Fn(T, JsValue) + Copy + 'static,
) -> RwSignal<bool> {
    let (busy, next) = (RwSignal::new(false), StoredValue::new(None));
    Effect::new(move || {
        next.set_value(request());
        if busy.get_untracked() || next.read_value().is_none() {
            return;
        }
        busy.set(true);
        app.attempt(async move {
            let mut outcome = Ok(());
            while let Some(request) = next.try_update_value(Option::take).flatten() {
                let reply = match is_urgent() {
                    true => link::exchange_at_once(request).await,
                    false => link::exchange_in_turn(request).await,
                };
                outcome = reply.map(|(reply, extra)| receive(reply, extra));
            }
            busy.try_set(false);
            outcome
        });
    });
    busy
}

#[derive(Clone, Copy, Default)]
struct Layers {
    bitmap: NodeRef<CanvasElement>,
    drawing: NodeRef<Div>,
}

impl Layers {
    /// Shows a [`Frame`]'s attachment without copying it. Null empties the canvas.
    fn show(self, picture: &JsValue, labels: &str) -> Option<()> {
        let (canvas, drawing) = (self.bitmap.try_get_untracked()??, self.drawing.try_get_untracked()??);
        let is_svg = picture.is_string();
        // plotters has escaped the text in it.
        Reflect::set(&drawing, &"innerHTML".into(), &if is_svg { picture.clone() } else { labels.into() }).ok()?;
        canvas.toggle_attribute_with_force("hidden", is_svg).ok()?;
        if !is_svg {
            let context: ImageBitmapRenderingContext = canvas.get_context("bitmaprenderer").ok()??.unchecked_into();
            context.transfer_from_image_bitmap(picture.unchecked_ref());
        }
        Some(())
    }
}

/// The element's size in CSS pixels, while it is on screen or nearly so.
fn size_on_screen(element: NodeRef<Div>) -> Memo<Option<[f32; 2]>> {
    let (visible, resized) = (RwSignal::new(false), Trigger::new());
    let on_crossing = Closure::<dyn Fn(Array)>::new(move |entries: Array| {
        visible.try_set(entries.at(-1).unchecked_into::<IntersectionObserverEntry>().is_intersecting());
    });
    let on_resize = Closure::<dyn Fn()>::new(move || resized.notify());
    let nearly = IntersectionObserverInit::new();
    nearly.set_root_margin("240px");
    let crossings = IntersectionObserver::new_with_options(on_crossing.into_js_value().unchecked_ref(), &nearly);
    let resizes = ResizeObserver::new(on_resize.into_js_value().unchecked_ref());
    if let (Ok(crossings), Ok(resizes)) = (crossings, resizes) {
        let observers = (crossings.clone(), resizes.clone());
        element.on_load(move |element| {
            observers.0.observe(&element);
            observers.1.observe(&element);
        });
        on_cleanup(move || {
            crossings.disconnect();
            resizes.disconnect();
        });
    }
    Memo::new(move |_| {
        resized.track();
        let element: Element = visible.get().then(|| element.get())??.into();
        let size = [element.client_width() as f32, element.client_height() as f32];
        size.iter().all(|&side| side > 0.0).then_some(size)
    })
}
