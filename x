#!/bin/sh
# Runs a task of pixi.toml in the pinned toolchain, and gets pixi first if need be. `./x` alone lists the tasks.
set -eu
cd "$(dirname "$0")"

own=.tools/pixi
pixi=$(command -v pixi || echo "$own/bin/pixi")
if [ ! -x "$pixi" ]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "x needs pixi (see pixi.sh), or micromamba, mamba or conda to fetch it." >&2
        echo "docs/building.md says how to build without them." >&2
        exit 1
    }
    "$conda" create --yes --quiet --prefix "$PWD/$own" --override-channels --channel conda-forge pixi=0.69.0
fi

[ $# -gt 0 ] || exec "$pixi" task list
exec "$pixi" run "$@"
