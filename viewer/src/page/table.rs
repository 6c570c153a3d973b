//! A table that sorts by any column.

use std::sync::Arc;

use leptos::prelude::*;
use serde::Serialize;
use serde_json::Value;
use shared::sorting::CompactSort;
use shared::text::setting;

use super::app::App;
use super::more::Shown;
use super::sides::side_style;

/// Text of this length is not worth breaking over lines.
const SHORT_TEXT: usize = 28;

const FIRST_ROWS: usize = 250;

#[derive(Clone, Default)]
pub struct Cell {
    text: String,
    /// What it sorts by, if not by its text.
    number: Option<f64>,
    flagged: bool,
    side: Option<usize>,
    action: Option<Arc<dyn Fn() + Send + Sync>>,
    /// For an action that fills a side: which, and whether it has.
    toggle: Option<(usize, Arc<dyn Fn() -> bool + Send + Sync>)>,
}

impl Cell {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn number(number: Option<f64>, format: impl Fn(f64) -> String) -> Self {
        Self { number, ..Self::text(number.map(format).unwrap_or_default()) }
    }

    pub fn setting(value: Option<&Value>) -> Self {
        Self { number: value.and_then(Value::as_f64), ..Self::text(value.map(setting).unwrap_or_default()) }
    }

    pub fn flagged(self, flagged: bool) -> Self {
        Self { flagged, ..self }
    }

    pub fn of_side(self, side: usize) -> Self {
        Self { side: Some(side), ..self }
    }

    pub fn on_click(self, action: impl Fn() + Send + Sync + 'static) -> Self {
        Self { action: Some(Arc::new(action)), ..self }
    }

    pub fn toggles(self, side: usize, is_on: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { toggle: Some((side, Arc::new(is_on))), ..self }
    }

    /// Numbers by value, and the digits that end a name too, so that `seed-10` follows `seed-9`.
    fn order(&self, other: &Self) -> std::cmp::Ordering {
        fn key(text: &str) -> (&str, usize, &str) {
            (text.trim_end_matches(|letter: char| letter.is_ascii_digit()), text.len(), text)
        }
        let [own, others] = [self, other].map(|cell| cell.number.unwrap_or(f64::NEG_INFINITY));
        own.total_cmp(&others).then_with(|| key(&self.text).cmp(&key(&other.text)))
    }

    fn view(&self) -> AnyView {
        let classes = [
            (self.text.len() <= SHORT_TEXT, "short"),
            (self.number.is_some(), "number"),
            (self.flagged, "flagged"),
            (self.side.is_some(), "keyed"),
        ];
        let classes: Vec<_> = classes.into_iter().filter_map(|(applies, class)| applies.then_some(class)).collect();
        let text = self.text.clone();
        let content = match (self.action.clone(), self.toggle.clone()) {
            (Some(action), Some((side, is_on))) => {
                let pressed = move || is_on().to_string();
                view! { <button class="toggle" style=side_style(side) aria-pressed=pressed on:click=move |_| action()>{text}</button> }.into_any()
            }
            (Some(action), None) => {
                view! { <button class="link" on:click=move |_| action()>{text}</button> }.into_any()
            }
            _ if self.flagged => view! { <mark>{text}</mark> }.into_any(),
            _ => text.into_any(),
        };
        view! { <td class=classes.join(" ") style=self.side.map(side_style).unwrap_or_default()>{content}</td> }
            .into_any()
    }
}

/// Columns in which every cell is empty are left out.
pub fn table(app: App, title: &str, headings: &[&str], rows: Vec<Vec<Cell>>) -> AnyView {
    let used = |&(column, _): &(usize, &str)| rows.iter().any(|row| !row[column].text.is_empty());
    let columns = headings.iter().copied().enumerate().filter(used);
    let columns: Vec<_> = columns.map(|(column, heading)| (column, StoredValue::new(heading.to_owned()))).collect();
    let sort = app.part(|state| (state.sort.clone(), state.descending));
    let direction = move |heading: StoredValue<String>| {
        sort.with(|(by, descending)| (by.as_ref() == Some(&heading.read_value())).then_some(*descending))
    };
    let heading = |&(column, heading): &(usize, StoredValue<String>)| {
        let toggle = move |_| {
            let descending = direction(heading) == Some(false);
            app.state.update(|state| (state.sort, state.descending) = (Some(heading.get_value()), descending));
        };
        let sorted = move || direction(heading).map(|descending| if descending { "descending" } else { "ascending" });
        let numeric = rows.iter().any(|row| row[column].number.is_some());
        view! { <th scope="col" class:number=numeric aria-sort=sorted><button on:click=toggle>{heading.get_value()}</button></th> }
    };
    let head = columns.iter().map(heading).collect_view();
    let shown = Shown::first(FIRST_ROWS);
    let more = shown.offer_more(rows.len(), "rows");
    let body = move || {
        let mut rows: Vec<_> = rows.iter().collect();
        if let Some((column, descending)) = columns.iter().find_map(|&(column, name)| Some((column, direction(name)?)))
        {
            rows.compact_sort_by(
                |a, b| if descending { b[column].order(&a[column]) } else { a[column].order(&b[column]) },
            );
        }
        let row =
            |row: &Vec<Cell>| view! { <tr>{columns.iter().map(|&(column, _)| row[column].view()).collect_view()}</tr> };
        rows.into_iter().take(shown.get()).map(row).collect_view()
    };
    view! {
        <div class="card scrolls" tabindex="0">
            <table><caption>{title.to_owned()}</caption><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>
            {more}
        </div>
    }
    .into_any()
}

/// The name that a plain enum has in JSON.
pub fn word(value: &impl Serialize) -> String {
    serde_json::to_value(value).as_ref().map(setting).unwrap_or_default()
}
