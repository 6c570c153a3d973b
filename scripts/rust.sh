#!/bin/sh
# Checks that rustup is present, and adds the viewer's target to its toolchain. Cargo checks the Rust version.
set -eu
command -v rustup >/dev/null || {
    echo "x needs rustup with Rust 1.100 or later; install it from rustup.rs, or run \`rustup update\`." >&2
    exit 1
}
rustup target list --installed | grep -qx wasm32-unknown-unknown || rustup target add wasm32-unknown-unknown
