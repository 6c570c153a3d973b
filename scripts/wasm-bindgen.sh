#!/bin/sh
# Installs the wasm-bindgen command of the version in Cargo.lock, since no other can read our module.
set -eu
version=$(sed -n '/^name = "wasm-bindgen"$/{n;s/version = "\(.*\)"/\1/p;}' Cargo.lock)
[ "$(wasm-bindgen --version 2>/dev/null)" != "wasm-bindgen $version" ] || exit 0
# It runs for a second or two, so optimising it would cost more than it saves. Its default feature is TLS, for a
# test runner that we do not install.
CARGO_PROFILE_RELEASE_OPT_LEVEL=0 cargo install wasm-bindgen-cli --version "=$version" --locked --no-default-features \
    --bin wasm-bindgen --root .tools --force
