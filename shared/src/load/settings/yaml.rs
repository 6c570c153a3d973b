//! YAML as Python dumps it, with tags for its own types, and within limits: aliases can make a small file huge.

use std::collections::HashMap;

use serde_json::{Map, Value};
use yaml_rust2::Yaml;
use yaml_rust2::parser::{Event, Parser, Tag};
use yaml_rust2::scanner::TScalarStyle;

use super::float;
use crate::load::limits;

/// The first document.
pub fn parse(text: &str) -> Result<Value, String> {
    let mut reader = Reader { parser: Parser::new_from_str(text), anchors: HashMap::new(), size: Size::default() };
    loop {
        match reader.event()? {
            Event::StreamStart | Event::DocumentStart => {}
            event => return reader.node(event, 0),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: HashMap<usize, Value>,
    /// Of everything built so far, copies included.
    size: Size,
}

impl Reader<'_> {
    fn event(&mut self) -> Result<Event, String> {
        self.parser.next_token().map(|(event, _)| event).map_err(|error| error.to_string())
    }

    fn node(&mut self, event: Event, depth: usize) -> Result<Value, String> {
        self.size.add(0, depth)?;
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => (scalar(text, style, tag), anchor),
            Event::SequenceStart(anchor, tag) => (self.sequence(tag, depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.mapping(depth)?, anchor),
            Event::Alias(anchor) => return self.size.copy(self.anchors.get(&anchor).unwrap_or(&Value::Null), depth),
            _ => return Ok(Value::Null),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, self.size.copy(&value, depth)?);
        }
        Ok(value)
    }

    fn sequence(&mut self, tag: Option<Tag>, depth: usize) -> Result<Value, String> {
        let mut items = Vec::new();
        loop {
            match self.event()? {
                Event::SequenceEnd => break,
                event => items.push(self.node(event, depth + 1)?),
            }
        }
        // An `OrderedDict`, as in RL Zoo's `args.yml`, is dumped as a call on a list of pairs.
        if let (Some(_), [Value::Array(pairs)]) =
            (tag.filter(|tag| tag.suffix.ends_with("OrderedDict")), &mut items[..])
        {
            let entry = |pair: &mut Value| Some((key(pair.get_mut(0)?.take()), pair.get_mut(1)?.take()));
            return Ok(pairs.iter_mut().filter_map(entry).collect());
        }
        Ok(items.into())
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, String> {
        let mut table = Map::new();
        loop {
            let name = match self.event()? {
                Event::MappingEnd => return Ok(table.into()),
                event => key(self.node(event, depth + 1)?),
            };
            let event = self.event()?;
            match (name.as_str(), self.node(event, depth + 1)?) {
                ("<<", Value::Array(bases)) => bases.into_iter().for_each(|base| inherit(&mut table, base)),
                ("<<", base) => inherit(&mut table, base),
                (_, value) => drop(table.insert(name, value)),
            }
        }
    }
}

impl Size {
    fn add(&mut self, bytes: usize, depth: usize) -> Result<(), String> {
        (self.values, self.bytes) = (self.values + 1, self.bytes + bytes);
        if depth > limits::NESTING {
            return Err(format!("it is nested over {} deep", limits::NESTING));
        }
        if self.values > limits::CONFIG_VALUES || self.bytes as u64 > limits::SETTINGS_BYTES {
            return Err(format!("it has over {} values, or its aliases repeat too much", limits::CONFIG_VALUES));
        }
        Ok(())
    }

    fn copy(&mut self, value: &Value, depth: usize) -> Result<Value, String> {
        self.add(value.as_str().map_or(0, str::len), depth)?;
        match value {
            Value::Array(items) => items.iter().map(|item| self.copy(item, depth + 1)).collect(),
            Value::Object(table) => {
                let entry = |(name, item): (&String, _)| {
                    self.add(name.len(), depth)?;
                    Ok((name.clone(), self.copy(item, depth + 1)?))
                };
                table.iter().map(entry).collect()
            }
            plain => Ok(plain.clone()),
        }
    }
}

fn inherit(table: &mut Map<String, Value>, base: Value) {
    if let Value::Object(base) = base {
        for (name, value) in base {
            table.entry(name).or_insert(value);
        }
    }
}

fn key(value: Value) -> String {
    if let Value::String(text) = value { text } else { value.to_string() }
}

fn scalar(text: String, style: TScalarStyle, tag: Option<Tag>) -> Value {
    match tag.map(|tag| tag.suffix) {
        // A reference to a class or function is all in its tag.
        Some(name) if text.is_empty() => return name.trim_start_matches("python/name:").into(),
        Some(name) if name == "str" => return text.into(),
        _ if style != TScalarStyle::Plain => return text.into(),
        _ => {}
    }
    match Yaml::from_str(&text) {
        Yaml::Integer(number) => number.into(),
        Yaml::Boolean(flag) => flag.into(),
        Yaml::Null => Value::Null,
        other => text.parse::<u64>().map(Value::from).ok().or(other.as_f64().map(float)).unwrap_or(text.into()),
    }
}
