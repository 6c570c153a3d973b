//! Seeded changes to an input. Many leave its syntax sound, so that they reach what lies behind the parser.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};

const MARKS: &str = ", ; \" ' \n \r \t \0 # { } [ ] : - . / é 名 \\ & * | = % \u{feff}";
const WORDS: &str = "0 1 -1 2 0.5 65536 4294967295 4294967296 9223372036854775807 -9223372036854775808 \
                     18446744073709551615 1e18 -2e18 1e308 -1e308 5e-324 1e999 nan NaN inf -inf null true [] {} \"\" .. \
                     step seed run value eval failed";

pub fn of(sample: &[u8], seed: u64) -> Vec<u8> {
    let mut random = SplitMix64::seed_from_u64(seed);
    let mut below = |bound: usize| random.next_u64() as usize % bound;
    let [marks, words] = [MARKS, WORDS].map(|list| Vec::from_iter(list.split(' ').map(str::as_bytes)));
    let mut bytes = sample.to_vec();
    for _ in 0..[1, 1, 2, 4][below(4)] {
        let start = below(bytes.len() + 1);
        let span = start..bytes.len().min(start + below(12));
        let ends_word = |byte: &u8| !(byte.is_ascii_alphanumeric() || b"._-".contains(byte));
        let word = bytes[..start].iter().rposition(ends_word).map_or(0, |before| before + 1)
            ..bytes[start..].iter().position(ends_word).map_or(bytes.len(), |length| start + length);
        let (replaced, piece): (_, Vec<u8>) = match below(12) {
            0 => (span, Vec::new()),
            1 => (span.clone(), span.map(|_| below(256) as u8).collect()),
            2 => (span.clone(), vec![[0, 0x7f, 0xff][below(3)]; span.len()]),
            3 => (span, sample.iter().skip(below(sample.len() + 1)).take(40).copied().collect()),
            4 => (span.clone(), bytes[span].repeat(1 << below(8))),
            5 => (start..bytes.len(), Vec::new()),
            6 | 7 => (start..span.end.min(start + 1), marks[below(marks.len())].into()),
            _ => (word, words[below(words.len())].into()),
        };
        bytes.splice(replaced, piece);
    }
    bytes
}
