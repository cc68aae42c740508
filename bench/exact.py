"""What exact answers cost: in a long maze, in many mazes, and in many runs of a small world."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

import rljax
from bench.report import command
from rljax import MDP, envs, planning
from rljax.base.timing import seconds

VARIANTS = [[], ["env.slip=0.1"], ["env.step_reward=-1"], ["env.slip=0.1", "env.step_reward=-1", "discount=1"]]


def run(report):
    with tempfile.TemporaryDirectory() as folder:
        long_maze(report, Path(folder))
    mazes = envs.random_mazes(4096, 32, slip=0.1)
    added_by_scores(report, "4,096 mazes of 32x32", {"env": mazes, "steps": 100_000}, at_most=3)
    added_by_scores(report, "4,096 runs on the cliff", {"env": "cliff-walking", "seeds": 4096, "steps": 10_000})
    well_mixed(report)


def long_maze(report, folder):
    maze = ["--env", "random-maze", "--set", "env.size=511", "--set", "env.loops=0"]
    commands = {"solve": ["solve"], "sweep": ["sweep", "--agent", "q-learning", "--seeds", 1, "--steps", 1000]}
    for number, settings in enumerate(VARIANTS):
        options = [part for setting in settings for part in ("--set", setting)]
        for name, words in commands.items():
            cold = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / f"{name}{number}")}
            elapsed, peak, _ = command("-m", "rljax", *words, *maze, *options, env=cold, cwd=folder)
            report.figure(f"{name} 511x511 {' '.join(settings)}: seconds", elapsed, at_most=10, gib=peak)


def added_by_scores(report, title, arguments, **target):
    def cost(exact):
        began = time.process_time()
        elapsed = seconds(lambda: len(rljax.sweep(agent="q-learning", exact=exact, progress=False, **arguments).runs))
        return np.array([elapsed, time.process_time() - began])

    cost(False), cost(True)  # to compile
    wall, cpu = np.median([cost(True) - cost(False) for _ in range(3)], axis=0)
    report.figure(f"{title}: seconds that exact scores add", wall, cpu_s=cpu, **target)


def well_mixed(report):
    """Random successors, on which LU factors would be dense."""
    generator, shape = np.random.default_rng(0), (100_000, 4, 3)
    successors, chances = generator.integers(shape[0], size=shape), generator.dirichlet(np.ones(3), shape[:2])
    mdp = MDP.from_successors(successors, chances, generator.normal(size=shape))
    for discount in (0.99, 0.999999):
        calls = [time.perf_counter()]
        planning.solve(mdp, discount, progress=lambda _, calls=calls: calls.append(time.perf_counter()))
        calls.append(time.perf_counter())
        report.figure(f"100,000 random states at {discount}: seconds", calls[-1] - calls[0])
        report.figure(f"100,000 random states at {discount}: longest wait to stop", np.diff(calls).max(), at_most=2)
