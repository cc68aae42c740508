"""Start-up, memory, a million runs, and the cost of checkpoints."""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import rljax
from bench import dqn
from bench.report import command

SCRIPT = """
import json, sys, time, rljax
runs, steps = map(int, sys.argv[1:3])
for _ in range(1 + (runs < 10**4)):
    result = rljax.sweep("cliff-walking", "q-learning", vary={"step_size": [0.1, 0.5]}, seeds=runs // 2, steps=steps)
began = time.perf_counter()
result.summary()
summarised = time.perf_counter()
result.save(sys.argv[3])
print(json.dumps([result.timings["run"] / runs / steps, summarised - began, time.perf_counter() - summarised]))
"""


def run(report):
    with tempfile.TemporaryDirectory() as name:
        for part in (start_up, memory, checkpoints):
            part(report, Path(tempfile.mkdtemp(dir=name)))


def start_up(report, folder):
    report.figure("rljax --help: seconds", min(command("-m", "rljax", "--help")[0] for _ in range(3)), at_most=0.5)


def memory(report, folder):
    def measured(runs, steps):
        _, peak, output = command("-c", SCRIPT, runs, steps, folder / f"{runs}-{steps}")
        return peak, *json.loads(output)

    (short, *_), (peak, per_update, *_), (long, *_) = (measured(4096, steps) for steps in (10**4, 10**5, 10**6))
    report.figure("4,096 runs: GiB at 1,000,000 steps / at 10,000", long / short, GiB=peak, at_most=1.1)
    report.figure("100,000 runs: GiB", measured(100_000, 10**4)[0], at_most=2)
    peak, large_per_update, summarising, saving = measured(10**6, 10**5)
    report.figure("1,000,000 runs of 100,000 steps: GiB", peak, at_most=4)
    report.figure("1,000,000 runs: time per update / that at 4,096", large_per_update / per_update, at_most=1.2)
    report.figure("1,000,000 runs: seconds to summarise", summarising, at_most=10)
    report.figure("1,000,000 runs: seconds to save", saving, at_most=30)


def checkpoints(report, folder):
    """Each sweep lasts a little over the default period, so it pays for one checkpoint and for importing Orbax."""
    sweeps = {"tabular": ("cliff-walking", "q-learning", 100_000, 4096), "dqn": ("cartpole", dqn.AGENT, 200_000, 4)}
    for name, (env, agent, steps, trial) in sweeps.items():
        seeds = int(trial * 80 / rljax.sweep(env, agent, seeds=trial, steps=steps, exact=False).timings["run"])
        taken = []
        for options in ({"progress": False}, {"out": folder / name}):
            with _terminal():
                taken.append(rljax.sweep(env, agent, seeds=seeds, steps=steps, exact=False, **options).timings["run"])
        report.figure(
            f"{name}: share added by progress and checkpoints", taken[1] / taken[0] - 1, seconds=taken[0], at_most=0.05
        )


def _terminal():
    """So that the progress bar is drawn."""
    screen = io.StringIO()
    screen.isatty = lambda: True
    return contextlib.redirect_stderr(screen)
