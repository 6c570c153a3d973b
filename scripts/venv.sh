#!/bin/sh
# usage: venv.sh FOLDER REQUIREMENTS [OPTION OF VENV]     Makes or refreshes a virtual environment.
set -eu
! cmp -s "$2" "$1/requirements.txt" || exit 0
python -m venv ${3:-} "$1"
"$1/bin/pip" install --quiet --requirement "$2"
cp "$2" "$1/requirements.txt"
