#!/bin/sh
# Builds .tools/gpu-kit/ against the PyTorch 2.11 wheel. Copy the checkout with that directory to a machine that has a
# GPU and that PyTorch, and run bench/gpu/run.sh there.
set -eu
kit=$PWD/.tools/gpu-kit
wheel=$PWD/.tools/torch-2.11
source=$PWD/.tools/gpu-source
[ -d "$wheel/torch" ] || python -m pip install --quiet --no-deps --target "$wheel" torch==2.11.0
sh scripts/cuda-headers.sh "$wheel"

# Each tch release binds one libtorch, and 0.24 is that of 2.11. tar keeps the file times, so Cargo rebuilds little.
rm -rf "$source"
mkdir -p "$source" "$kit"
tar -c Cargo.toml Cargo.lock lockstep.toml docs fuzz shared traces trainer viewer | tar -xC "$source"
cd "$source"
sed -i -E 's/^(tch|torch-sys) = \{ version = "[^"]*"/\1 = { version = "=0.24.0"/' trainer/Cargo.toml

export LOCKSTEP_VIEWER= LIBTORCH="$wheel/torch" CARGO_TARGET_DIR="$source/../gpu-target"
# The environment's own libtorch headers must not be found.
export CXXFLAGS=-O1
cargo build --release --package trainer --features torch
tests=$(cargo test --release --package trainer --features torch --lib --no-run --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')

install -s "$CARGO_TARGET_DIR/release/trainer" "$CARGO_TARGET_DIR/release/trainer-torch" "$kit"
install -s "$tests" "$kit/unit-tests"
# The compiler points each binary at this environment, whose libtorch would win over that machine's.
patchelf --remove-rpath "$kit/trainer" "$kit/trainer-torch" "$kit/unit-tests"
# The compiler here may be newer than the other machine's C++ library.
install -s "$CONDA_PREFIX/lib/libstdc++.so.6" "$kit"

# The peers are plain Python, and that machine may reach no package index.
requirements=$source/../../bench/gpu/requirements.txt
cmp -s "$requirements" "$kit/python/requirements.txt" || {
    python -m pip install --quiet --no-deps --no-compile --upgrade --target "$kit/python" --requirement "$requirements"
    cp "$requirements" "$kit/python"
}
du -sh "$kit"
