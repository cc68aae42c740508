"""Twenty kills at random moments, every other one during a write, must all end in the unbroken sweep's result."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SWEEP = "sweep --env frozen-lake --agent sarsa --agent dqn --set capacity=2000 --seeds 12 --steps 150000"
KILLS = 20


def started(out):
    command = [sys.executable, "-m", "rljax", *SWEEP.split(), "--out", out, "--checkpoint-every", "0.1"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def being_written(out):
    return any(out.glob(".partial-*")) or any(out.glob("checkpoints/partial/*"))


def run(report):
    chance, kills, in_writes, outcomes = random.Random(0), 0, 0, []
    with tempfile.TemporaryDirectory() as name:
        unbroken = Path(name, "unbroken")
        started(unbroken).wait()
        while kills < KILLS:
            out = Path(tempfile.mkdtemp(dir=name))
            while (process := started(out)) and kills < KILLS:
                time.sleep(chance.uniform(0.5, 7))
                while kills % 2 and process.poll() is None and not being_written(out):
                    time.sleep(0.001)
                if process.poll() is not None:
                    break
                process.kill()
                process.wait()
                kills, in_writes = kills + 1, in_writes + being_written(out)
            outcomes.append(
                process.wait() == 0 and (out / "runs.csv").read_bytes() == (unbroken / "runs.csv").read_bytes()
            )
    report.figure(
        "share of killed sweeps that ended identical",
        sum(outcomes) / len(outcomes),
        sweeps=len(outcomes),
        kills=kills,
        at_least=1,
    )
    report.figure("kills that left a write half done", in_writes, at_least=3)
