//! What web/boot.js and web/files.js provide.

use js_sys::{Array, Function, Promise};
use wasm_bindgen::prelude::*;
use web_sys::{Blob, DataTransfer, EventTarget};

#[wasm_bindgen(js_namespace = lockstep)]
extern "C" {
    pub fn port() -> Port;

    /// `report` is told why the worker died. The next message starts a new one.
    #[wasm_bindgen(js_name = onWorkerError)]
    pub fn on_worker_error(report: &Function);

    pub fn embedded(id: &str) -> Option<Blob>;

    #[wasm_bindgen(js_name = pickedFiles)]
    pub fn picked_files(input: &EventTarget) -> Array;

    #[wasm_bindgen(js_name = droppedFiles)]
    pub fn dropped_files(transfer: &DataTransfer) -> Promise;

    #[wasm_bindgen(js_name = fetchFiles)]
    pub fn fetch_files(address: &str) -> Promise;

    #[wasm_bindgen(js_name = fetchVersion)]
    pub fn fetch_version(address: &str) -> Promise;

    pub fn save(name: &str, content: &JsValue, media_type: &str);

    pub fn rasterize(svg: &JsValue, scale: f32) -> Promise;
}

#[wasm_bindgen]
extern "C" {
    /// One end of the channel between the page and the worker.
    pub type Port;

    #[wasm_bindgen(method, js_name = postMessage)]
    pub fn post(this: &Port, message: &Array, moved: &Array);

    #[wasm_bindgen(method, setter = onmessage)]
    pub fn listen(this: &Port, listener: &Function);
}

/// A thrown value in words.
pub fn describe(error: &JsValue) -> String {
    error.dyn_ref::<js_sys::Error>().map_or_else(|| format!("{error:?}"), |error| error.message().into())
}
