//! Describes a pickled function by scanning its opcodes. Nothing is constructed or executed.
//!
//! A hash of the pickle would differ between equal runs, since it holds the source file's path and line numbers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::text::shorten;

const MAX_CONSTANT_COUNT: usize = 32;
const MAX_NAME_CHARS: usize = 200;

/// The function's qualified name and its float constants, such as `linear.<locals>.schedule [0.0003]`.
/// None unless `serialized` is a pickle in base64, in a binary protocol.
pub fn describe_function(serialized: &str) -> Option<String> {
    let bytes = STANDARD.decode(serialized).ok()?;
    let (mut strings, mut constants) = (Vec::new(), Vec::new());
    let mut rest = &bytes[..];
    loop {
        let (&opcode, after_opcode) = rest.split_first()?;
        let argument;
        (argument, rest) = split_argument(opcode, after_opcode)?;
        match opcode {
            b'.' => break,
            b'G' if constants.len() < MAX_CONSTANT_COUNT => {
                constants.push(f64::from_be_bytes(argument.try_into().ok()?))
            }
            0x8c | b'X' => strings.push(str::from_utf8(argument).ok()?),
            _ => {}
        }
    }
    let name = match strings[..] {
        // An importable function is pickled as a reference.
        [module, name] => format!("{module}.{name}"),
        _ => {
            let is_local_name = |text: &&str| text.contains("<locals>") || *text == "<lambda>";
            strings.into_iter().find(is_local_name).unwrap_or("function").to_owned()
        }
    };
    Some(format!("{} {constants:?}", shorten(&name, MAX_NAME_CHARS)))
}

/// Splits an opcode's argument off `bytes`, by the table in Python's `pickletools`.
fn split_argument(opcode: u8, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let split_counted = |prefix_size: usize| {
        let (prefix, rest) = bytes.split_at_checked(prefix_size)?;
        let length = prefix.iter().rev().fold(0_u64, |length, &byte| length << 8 | u64::from(byte));
        rest.split_at_checked(length.try_into().ok()?)
    };
    match opcode {
        0x80 | 0x82 | b'K' | b'h' | b'q' => bytes.split_at_checked(1),
        0x83 | b'M' => bytes.split_at_checked(2),
        0x84 | b'J' | b'j' | b'r' => bytes.split_at_checked(4),
        0x95 | b'G' => bytes.split_at_checked(8),
        0x8a | 0x8c | b'C' | b'U' => split_counted(1),
        0x8b | b'B' | b'T' | b'X' => split_counted(4),
        0x8d | 0x8e | 0x96 => split_counted(8),
        // The text protocol's opcodes, whose arguments end at a newline.
        b'F' | b'I' | b'L' | b'P' | b'S' | b'V' | b'c' | b'g' | b'i' | b'p' => None,
        _ => bytes.split_at_checked(0),
    }
}
