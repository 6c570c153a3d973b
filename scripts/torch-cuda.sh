#!/bin/sh
# Installs PyTorch's CUDA wheel, NVIDIA's libraries and CUDA's headers where the `cuda` environment looks for libtorch.
set -eu
[ "$PIXI_ENVIRONMENT_NAME" = cuda ] || exit 0
directory=$(dirname "$LIBTORCH")
version=2.13.0
[ -d "$directory/torch-$version.dist-info" ] || {
    rm -rf "$directory"
    python -m pip install --quiet --no-compile --target "$directory" "torch==$version"
}
sh scripts/cuda-headers.sh "$directory"
