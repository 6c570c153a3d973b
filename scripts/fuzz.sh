#!/bin/sh
# usage: fuzz.sh [PARSER]...     Runs the tests named fuzz_PARSER under libFuzzer, FUZZ_SECONDS of processor time each.
# An input that panics, hangs or runs out of memory is left in target/fuzz/PARSER/, beside the corpus.
set -eu
[ $# -gt 0 ] || set -- events tables manifests caches checkpoints datasets workers

RUSTFLAGS="--cfg fuzzing -C overflow-checks -C debug-assertions -C passes=sancov-module"
for option in level=3 inline-8bit-counters pc-table trace-compares; do
    RUSTFLAGS="$RUSTFLAGS -C llvm-args=-sanitizer-coverage-$option"
done
export RUSTFLAGS CARGO_PROFILE_RELEASE_OPT_LEVEL=2 LOCKSTEP_VIEWER='' FUZZ_SECONDS="${FUZZ_SECONDS:-600}"
# Naming the target keeps those flags from build scripts. The runner caps the tests' memory, and not the compiler's.
host=$(rustc --print host-tuple)
runner="target.$host.runner = ['prlimit', '--data=1000000000']"
for parser; do
    FUZZ_FOLDER=$PWD/target/fuzz/$parser cargo test --release --locked --lib --target "$host" --target-dir target/fuzz \
        --config "$runner" "fuzz_$parser" -- --nocapture
done
