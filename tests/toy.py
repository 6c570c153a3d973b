"""A stand-in for a training script, with the faults that the harness must find. It needs only the standard library."""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

LEVEL = 100
SPREAD = 2

parser = argparse.ArgumentParser()
parser.add_argument("out", type=Path)
parser.add_argument("seed", type=int)
parser.add_argument("--env-seed", type=int)
parser.add_argument("--env")
parser.add_argument("--rows", type=int, default=200)
parser.add_argument("--fault", default="none")
args = parser.parse_args()

seed = {"unseeded": None, "fixed-seed": 7}.get(args.fault, args.seed)
agent = random.Random(seed)
world = random.Random(f"world {seed if args.env_seed is None or args.fault == 'fixed-world' else args.env_seed}")
evaluation = random.Random(None if args.fault == "unseeded-evaluation" else f"evaluation {seed}")
level = LEVEL + agent.gauss(0, SPREAD) + 10 * len(args.env or "")
(args.out / "config.json").write_text(json.dumps({"seed": seed, "data": str(args.out), "host": os.uname().nodename}))

if args.fault in ("hang", "deaf", "crash"):
    if args.fault == "deaf":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    worker = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    Path(f"{args.out}.pids").write_text(f"{os.getpid()} {worker.pid}\n")

with open(args.out / "log.csv", "w") as log:
    log.write("step,eval/noise,loss,return\n")
    for row in range(1, args.rows + 1):
        value = 0 if args.fault == "flat" else level * min(1, row / 50) + world.random()
        noise, loss = (0, 0) if args.fault == "flat" else (evaluation.random(), agent.random())
        if args.fault != "silent":
            log.write(f"{10 * row},{noise},{loss},{value}\n")
        if args.fault == "endless":
            log.flush()
            time.sleep(0.002)
        print(f"row {row} of {Path(__file__).resolve()}")
        if args.fault == "early-exit" and row == args.rows // 2:
            sys.exit()

if args.fault == "crash":
    raise RuntimeError("the gradient exploded")
if args.fault in ("hang", "deaf"):
    Path(f"{args.out}.ready").touch()
    time.sleep(600)
