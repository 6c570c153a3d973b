#!/bin/sh
set -eux
python=.tools/venv/bin/python
cargo fmt --all --check
$python -m ruff check
$python -m ruff format --check
git ls-files '*.py' ':!tests/' | xargs $python -m mypy
# The shim's CUDA functions, which a build against the CPU's libtorch leaves out.
sh scripts/cuda-headers.sh .tools/cuda-headers
$CXX -std=c++20 -fsyntax-only -Wall -Werror -DLOCKSTEP_CUDA -DC10_CUDA_NO_CMAKE_CONFIGURE_FILE \
    -isystem "$LIBTORCH/include" -isystem .tools/cuda-headers/nvidia/cu13/include trainer/src/engine/torch/shim.cpp
# Lints need neither the built viewer nor, thanks to doc-only, libtorch's C++.
export LOCKSTEP_VIEWER=
cargo clippy --locked --all-targets --features trainer/torch,tch/doc-only -- -D warnings
cargo clippy --locked --all-targets --target wasm32-unknown-unknown -p viewer -p shared -- -D warnings
