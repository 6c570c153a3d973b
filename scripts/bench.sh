#!/bin/sh
# usage: bench.sh [training|loading|diffing|viewer|actions [OPTION]...]     With no argument, the first four.
set -eu
sh scripts/venv.sh .tools/peers bench/requirements.txt
[ $# = 0 ] || { script=$1 && shift && exec .tools/peers/bin/python "bench/$script.py" "$@"; }
for script in loading diffing viewer training; do
    .tools/peers/bin/python bench/$script.py
done
