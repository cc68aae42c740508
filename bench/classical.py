"""Counts with UCB, and linear SARSA, each beside Numba; and the book's figure 2.6 from start to exit."""

import os
import tempfile
from pathlib import Path

from bench.baselines.worlds import tables_of
from bench.report import command, installed
from bench.tabular import sweep_side
from rljax import agents, envs
from rljax.base.timing import Side

UCB = agents.QLearning(step_size=1, step_size_power=0.8, ucb=2)


def run(report):
    with tempfile.TemporaryDirectory() as folder:
        example = Path(__file__).parents[1] / "examples" / "classical.py"
        seconds = command(example, "2.6", cwd=folder, env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"})[0]
    report.figure("figure 2.6 with 2,000 bandits: seconds", seconds, at_most=15)
    if not installed("numba"):
        return
    from bench.baselines import numba_loops

    cliff, car = envs.make("cliff-walking"), envs.make("mountain-car")
    for runs, steps in ((256, 200_000), (4096, 20_000)):
        for name, world, agent, numba in (
            (
                "counts and UCB",
                cliff,
                UCB,
                lambda r=runs, s=steps: numba_loops.counting_ucb(*tables_of([cliff]), r, s, 2),
            ),
            ("linear-sarsa", car, "linear-sarsa", lambda r=runs, s=steps: numba_loops.linear_sarsa(r, s)),
        ):
            ours = sweep_side([world], agent, runs, steps, 3, eval_episodes=0)
            rates = report.race(f"{name}, {runs} runs", {"rljax": ours, "numba": Side(numba, runs * steps, 3)})
            report.figure(f"{name}, {runs} runs: rljax / numba", rates["rljax"] / rates["numba"], at_least=2)
