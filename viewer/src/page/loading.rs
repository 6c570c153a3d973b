//! Getting runs to the worker: from the user's files, from addresses, and from the page itself.

use std::time::Duration;

use js_sys::{Array, Promise};
use leptos::prelude::*;
use wasm_bindgen::prelude::*;
use web_sys::UrlSearchParams;

use super::app::App;
use super::link::{exchange, pause, settle};
use crate::browser;
use crate::protocol::Request;

/// The time between looks at runs that are still training.
const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);

/// The id of the element in which `trainer` embeds a snapshot.
pub const EMBEDDED_SNAPSHOT: &str = "snapshot";

impl App {
    /// Loads what the page holds or its query names.
    pub fn load_given(self) {
        if let Some(snapshot) = browser::embedded(EMBEDDED_SNAPSHOT) {
            return self.attempt(self.while_loading(0, async move { self.open(&snapshot).await }));
        }
        let Ok(query) = UrlSearchParams::new_with_str(&window().location().search().unwrap_or_default()) else {
            return;
        };
        match query.get("snapshot") {
            Some(address) if query.has("follow") => self.attempt(async move {
                self.following.set(true);
                let outcome = self.follow(address).await;
                self.following.set(false);
                outcome
            }),
            Some(address) => self.attempt(self.while_loading(0, async move { self.fetch_snapshot(&address).await })),
            None => {}
        }
        let candidates = query.get_all("new").iter().map(|address| address.as_string()).collect::<Vec<_>>();
        for (group, address) in [query.get("baseline")].into_iter().chain(candidates).enumerate() {
            if let Some(address) = address {
                self.load(group, async move { fetch(&address).await });
            }
        }
    }

    /// Loads the user's files as a side: the baseline, the new side, or a further candidate.
    pub fn load_side(self, side: usize, files: Promise) {
        let mut group = self.overview.read_untracked().sides.get(side).map_or(side, |summary| summary.group);
        if self.state.read_untracked().group_by.is_some() {
            self.state.update(|state| state.regroup(None));
            group = side;
        }
        self.load(group, async { settle(files).await.map_err(|why| format!("The files could not be listed: {why}")) });
    }

    pub fn remove(self, group: usize) {
        let study = self.state.read_untracked().study;
        self.attempt(async move {
            exchange::<()>(Request::Remove { study, group }, &JsValue::NULL).await?;
            if self.overview.read_untracked().sides.len() > 2 {
                self.state.update(|state| state.set_sides(0, 1));
            }
            self.reloaded.notify();
            Ok(())
        });
    }

    fn load(self, group: usize, files: impl Future<Output = Result<JsValue, String>> + 'static) {
        let study = self.state.read_untracked().study;
        self.attempt(self.while_loading(group, async move {
            let files: Array = files.await?.unchecked_into();
            if files.length() == 0 {
                return Err("That holds no files. Choose bundles, log files, zips or a folder of runs.".into());
            }
            exchange::<()>(Request::Load { study, group }, &files).await?;
            self.reloaded.notify();
            Ok(())
        }));
    }

    async fn while_loading(self, group: usize, task: impl Future<Output = Result<(), String>>) -> Result<(), String> {
        self.error.set(None);
        self.loading.write().push(group);
        let outcome = task.await;
        self.loading.update(|groups| {
            if let Some(index) = groups.iter().position(|&other| other == group) {
                groups.remove(index);
            }
        });
        self.progress.set(None);
        outcome
    }

    async fn open(self, snapshot: &JsValue) -> Result<(), String> {
        exchange::<()>(Request::Open, snapshot).await?;
        self.reloaded.notify();
        Ok(())
    }

    async fn fetch_snapshot(self, address: &str) -> Result<(), String> {
        let named: Array = fetch(address).await?.unchecked_into::<Array>().get(0).unchecked_into();
        self.open(&named.get(1)).await
    }

    async fn follow(self, address: String) -> Result<(), String> {
        const STOPPED: &str = "The server no longer answers, so these runs are not being updated.";
        let mut shown = None;
        loop {
            let started = js_sys::Date::now();
            let Ok(version) = settle(browser::fetch_version(&address)).await else { return Err(STOPPED.into()) };
            match shown.replace(version.clone()) {
                None => self.while_loading(0, self.fetch_snapshot(&address)).await?,
                Some(old) if old != version => self.fetch_snapshot(&address).await?,
                Some(_) => {}
            }
            // Large logs are reloaded less often, which leaves the worker mostly free to draw.
            let busy = Duration::from_millis((js_sys::Date::now() - started) as u64);
            pause(FOLLOW_INTERVAL.max(4 * busy)).await?;
        }
    }
}

async fn fetch(address: &str) -> Result<JsValue, String> {
    settle(browser::fetch_files(address)).await.map_err(|why| {
        format!("Cannot fetch {address}: {why}. Check the address; another site must also allow it (CORS).")
    })
}
