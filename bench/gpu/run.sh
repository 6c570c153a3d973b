#!/bin/sh
# usage: run.sh [DEVICE [OPTION OF benchmark.py]...]     The CUDA tests, the reproducibility checks and the benchmarks.
# It needs the kit of `./x gpu-kit`, and in `python3` the packages that requirements.txt names. With `cpu` it tries the
# kit's tests and checks without a GPU.
set -eu
cd "$(dirname "$0")/../.."
device=${1:-cuda}
[ $# = 0 ] || shift
kit=$PWD/.tools/gpu-kit
torch=$(python3 -c 'from importlib.util import find_spec; print(find_spec("torch").submodule_search_locations[0])')
export LD_LIBRARY_PATH="$kit:$torch/lib:$torch/../nvidia/cu13/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export PYTHONPATH="$kit/python:$PWD/bench" PYTHONUNBUFFERED=1 LOCKSTEP_PYTHON=python3
[ "$device" = cpu ] || export LOCKSTEP_REQUIRE_CUDA=1

status=0
LD_PRELOAD="$torch/lib/libtorch_cuda.so" "$kit/unit-tests" --quiet engine:: algorithm:: training:: || status=$?
python3 bench/gpu/checks.py "$kit/trainer" "$device" || status=$?
[ "$device" = cpu ] || python3 bench/gpu/benchmark.py "$kit/trainer" "$device" "$@" || status=$?
exit $status
