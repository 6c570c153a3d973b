#!/bin/sh
# usage: cuda-headers.sh DIRECTORY     Installs CUDA's headers and runtime in DIRECTORY/nvidia/cu13, without a toolkit.
set -eu
[ ! -d "$1/nvidia/cu13/include/crt" ] || exit 0
# pip replaces a directory of its target, where these must join the other NVIDIA packages.
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
python -m pip install --quiet --no-deps --target "$scratch" \
    'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-crt==13.0.*' 'nvidia-cuda-cccl==13.0.*'
mkdir -p "$1"
cp -r "$scratch/nvidia" "$1"
