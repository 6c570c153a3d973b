#!/bin/sh
# Runs the Rust tests beside the end-to-end tests, which mostly use one core. Cargo's output follows pytest's.
set -eu
log=$(mktemp)
trap 'rm "$log"' EXIT
cargo test --release --locked --features trainer/torch >"$log" 2>&1 &
status=0
"$LOCKSTEP_PYTHON" -m pytest || status=$?
wait $! || status=$?
cat "$log"
exit $status
