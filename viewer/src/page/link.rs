//! The page's end of the channel to the worker.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use js_sys::{Array, Function, Promise};
use leptos::prelude::{request_animation_frame, set_timeout};
use serde::de::DeserializeOwned;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::browser;
use crate::protocol::{self, PROGRESS, Request};

thread_local! {
    static LAST_ID: Cell<u32> = const { Cell::new(PROGRESS) };
    /// The functions that resolve and reject each unanswered request's promise.
    static WAITING: RefCell<BTreeMap<u32, [Function; 2]>> = const { RefCell::new(BTreeMap::new()) };
    /// What lets each reply to [`exchange_in_turn`] through.
    static TURNS: RefCell<VecDeque<Function>> = const { RefCell::new(VecDeque::new()) };
    /// Whether a reply to [`exchange_at_once`] has used up this frame.
    static IS_FRAME_SPENT: Cell<bool> = const { Cell::new(false) };
}

/// A chart's picture costs the page about a millisecond, and a wide screen holds dozens.
const TURNS_A_FRAME: usize = 3;

/// When the worker dies, every unanswered request fails with the message that `on_crash` is given.
pub fn connect(on_progress: impl Fn(f64) + 'static, on_crash: impl Fn(String) + 'static) {
    protocol::listen(move |id, content, attachment| match WAITING.with_borrow_mut(|waiting| waiting.remove(&id)) {
        Some([resolve, _]) => drop(resolve.call1(&JsValue::NULL, &Array::of2(&content, &attachment))),
        None => protocol::decode(&content).into_iter().for_each(&on_progress),
    });
    let report = Closure::<dyn Fn(String)>::new(move |why: String| {
        // A failed allocation is a bare trap, and anything else a panic.
        let message = if why.contains("panicked") {
            format!("The viewer failed, and has let go of its runs. The command line may still read them. ({why})")
        } else {
            "The viewer ran out of memory, and has let go of its runs. Load fewer, or use the command line.".into()
        };
        for [_, reject] in WAITING.take().into_values() {
            drop(reject.call1(&JsValue::NULL, &js_sys::Error::new(&message)));
        }
        on_crash(message);
    });
    browser::on_worker_error(report.into_js_value().unchecked_ref());
}

pub async fn ask<T: DeserializeOwned>(request: Request) -> Result<T, String> {
    Ok(exchange(request, &JsValue::NULL).await?.0)
}

/// Sends a request with an attachment, and gives the reply with its own.
pub async fn exchange<T: DeserializeOwned>(request: Request, attachment: &JsValue) -> Result<(T, JsValue), String> {
    let id = LAST_ID.get() + 1;
    LAST_ID.set(id);
    let reply = Promise::new(&mut |resolve, reject| {
        drop(WAITING.with_borrow_mut(|waiting| waiting.insert(id, [resolve, reject])))
    });
    protocol::send(id, &protocol::encode(&request), attachment);
    let parts: Array = settle(reply).await?.unchecked_into();
    let content: Result<T, String> = protocol::decode(parts.get(0).unchecked_ref())?;
    Ok((content?, parts.get(1)))
}

/// Like [`exchange`], for the chart that is being looked at. If that is SVG, the others wait for a free frame.
pub async fn exchange_at_once<T: DeserializeOwned>(request: Request) -> Result<(T, JsValue), String> {
    let (reply, picture) = exchange(request, &JsValue::NULL).await?;
    IS_FRAME_SPENT.set(IS_FRAME_SPENT.get() || picture.is_string());
    Ok((reply, picture))
}

/// Like [`exchange`], but it lets other requests go first, and only a few such replies are given in one frame.
pub async fn exchange_in_turn<T: DeserializeOwned>(request: Request) -> Result<(T, JsValue), String> {
    pause(Duration::ZERO).await?;
    let reply = exchange(request, &JsValue::NULL).await;
    if TURNS.with_borrow(VecDeque::is_empty) {
        request_animation_frame(give_turns);
    }
    // A picture that is no bitmap is SVG, which the page has to parse and paint itself.
    let cost = if reply.as_ref().is_ok_and(|(_, picture)| picture.is_string()) { TURNS_A_FRAME } else { 1 };
    let mut queue = |wake, _| TURNS.with_borrow_mut(|turns| turns.extend(std::iter::repeat_n(wake, cost)));
    settle(Promise::new(&mut queue)).await?;
    reply
}

fn give_turns() {
    TURNS.with_borrow_mut(|turns| {
        let room = if IS_FRAME_SPENT.take() { 0 } else { TURNS_A_FRAME };
        turns.drain(..turns.len().min(room)).for_each(|wake| drop(wake.call0(&JsValue::NULL)));
        if !turns.is_empty() {
            request_animation_frame(give_turns);
        }
    });
}

pub async fn pause(time: Duration) -> Result<JsValue, String> {
    settle(Promise::new(&mut |wake, _| set_timeout(move || drop(wake.call0(&JsValue::NULL)), time))).await
}

pub async fn settle(promise: Promise) -> Result<JsValue, String> {
    JsFuture::from(promise).await.map_err(|error| browser::describe(&error))
}
