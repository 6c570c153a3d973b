#!/bin/sh
# Trains a baseline, then the same seeds with a discount that is far too short-sighted, and compares them.
set -eu
trainer=target/release/trainer
$trainer run ppo-cartpole --seeds 0..10 --out runs/baseline.zip --force
echo
$trainer run ppo-cartpole --seeds 0..10 --out runs/spoiled.zip --force --set gamma=0.5
echo
# Exit code 1 is the verdict that the demo is meant to show.
$trainer diff runs/baseline.zip runs/spoiled.zip --html runs/report.html || [ $? = 1 ]
echo
echo "Open $PWD/runs/report.html in a browser."
