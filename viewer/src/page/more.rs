//! Long lists, which begin with as much as a browser lays out at once.

use leptos::prelude::*;
use shared::text::steps;

/// How many items of a list are shown.
#[derive(Clone, Copy)]
pub struct Shown(RwSignal<usize>);

impl Shown {
    pub fn first(items: usize) -> Self {
        Self(RwSignal::new(items))
    }

    pub fn get(self) -> usize {
        self.0.get()
    }

    /// While some are hidden: how many, and a button that shows twice as many as now.
    pub fn offer_more(self, total: usize, noun: &'static str) -> AnyView {
        let offer = move || {
            let words = format!("{} of {} {noun} are shown.", steps(self.get() as i64), steps(total as i64));
            let double = move |_| *self.0.write() *= 2;
            view! { <p class="more muted">{words} <button on:click=double>"Show more"</button></p> }
        };
        (move || (total > self.get()).then(offer)).into_any()
    }
}
