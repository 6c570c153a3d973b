//! TensorBoard's event files: checksummed records, each holding one protobuf `Event`.

pub mod proto;
pub mod record;
pub mod scalar;

use prost::Message;

use proto::{Event, Summary, Value};

/// Builds an event file in memory.
pub struct Writer {
    file: Vec<u8>,
    payload: Vec<u8>,
}

impl Writer {
    pub fn new(wall_time: f64) -> Self {
        let mut writer = Self { file: Vec::new(), payload: Vec::new() };
        writer.event(&Event { wall_time, file_version: Some("brain.Event:2".into()), ..Event::default() });
        writer
    }

    pub fn event(&mut self, event: &Event) {
        self.payload.clear();
        event.encode_raw(&mut self.payload);
        record::append(&mut self.file, &self.payload);
    }

    pub fn summary(&mut self, step: i64, wall_time: f64, values: Vec<Value>) {
        self.event(&Event { wall_time, step, summary: Some(Summary { values }), ..Event::default() });
    }

    pub fn finish(self) -> Vec<u8> {
        self.file
    }
}
