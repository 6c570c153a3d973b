#!/bin/sh
# Installs Slurm and MUNGE, from which the tests start a cluster of their own, unless they are on PATH.
set -eu
PATH=$PATH:/usr/sbin
! { command -v slurmctld && command -v slurmd && command -v sbatch && command -v munged; } >/dev/null || exit 0
if ! command -v apt-get >/dev/null; then
    echo "The cluster's tests need \`slurmctld\`, \`slurmd\`, \`sbatch\` and \`munged\`; install Slurm and MUNGE." >&2
    exit 1
fi
as_root=$([ "$(id -u)" = 0 ] || echo sudo)
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends slurmctld slurmd slurm-client munge
