//! Feeds mutated input to a parser. A test calls [`search`], which tries a few seeded mutations, or under
//! `scripts/fuzz.sh` as many as libFuzzer finds time for.

#[cfg(fuzzing)]
mod guided;
mod mutation;

/// Parts travel as one string of bytes, so that mutations also drop, repeat and join them.
const SEPARATOR: &[u8; 4] = b"\n@@\n";

/// The parts of one input, such as files or records. A target adds the checksums around them.
pub type Sample = Vec<Vec<u8>>;

/// Returns whether the input was accepted. It may refuse any input, but not panic, hang or run out of memory.
pub type Target<'a> = &'a dyn Fn(&[&[u8]]) -> bool;

/// Tries the samples, which must be accepted, and then `rounds` mutations of them.
pub fn search(samples: &[Sample], rounds: usize, target: Target) {
    let samples: Vec<Vec<u8>> = samples.iter().map(|parts| parts.join(&SEPARATOR[..])).collect();
    let accepts = |input: &[u8]| target(&parts(input));
    for sample in &samples {
        assert!(accepts(sample), "a sample is refused: {}", sample.escape_ascii());
    }
    let mutations = samples.iter().cycle().zip(0..).map(|(sample, seed)| mutation::of(sample, seed));
    #[cfg(fuzzing)]
    if let Some(folder) = std::env::var_os("FUZZ_FOLDER") {
        guided::search(folder.as_ref(), &samples, &accepts);
    }
    let accepted = mutations.take(rounds).filter(|input| accepts(input)).count();
    assert!(accepted > rounds / 20, "only {accepted} of {rounds} mutations were accepted");
}

fn parts(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(end) = input.array_windows().position(|window| window == SEPARATOR) {
        parts.push(&input[..end]);
        input = &input[end + SEPARATOR.len()..];
    }
    parts.push(input);
    parts
}
