//! Files for the user to save. They go to the browser a piece at a time, so the module's memory never holds a whole one.

use std::io::{self, BufWriter, Write};

use js_sys::{Array, Uint8Array};
use wasm_bindgen::JsValue;
use web_sys::{Blob, FileReaderSync};

use crate::browser::describe;

const PIECE_BYTES: usize = 8 << 20;

pub struct Pieces(Array);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let store = || -> Result<Blob, JsValue> {
            let piece = Blob::new_with_u8_array_sequence(&Array::of1(&Uint8Array::from(bytes)))?;
            // A browser that has no room says so only when the piece is read. This also waits until it is stored.
            FileReaderSync::new()?.read_as_array_buffer(&piece.slice_with_i32(-1)?)?;
            Ok(piece)
        };
        self.0.push(&store().map_err(|error| io::Error::other(describe(&error)))?.into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn write(content: impl FnOnce(&mut BufWriter<Pieces>) -> io::Result<()>) -> Result<Blob, String> {
    let mut file = BufWriter::with_capacity(PIECE_BYTES, Pieces(Array::new()));
    content(&mut file).and_then(|()| file.flush()).map_err(
        |_| "The browser has no room for so large a file. Save one series at a time, or use `trainer export`.",
    )?;
    Blob::new_with_blob_sequence(&file.get_ref().0).map_err(|error| describe(&error))
}
