#!/bin/sh
# Installs Chromium for the viewer's tests, unless it is on PATH.
set -eu
! command -v chromium >/dev/null || exit 0
if ! command -v apt-get >/dev/null; then
    echo "The viewer's tests need \`chromium\` on PATH; install it with your system's package manager." >&2
    exit 1
fi
as_root=$([ "$(id -u)" = 0 ] || echo sudo)
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends chromium fonts-dejavu-core
