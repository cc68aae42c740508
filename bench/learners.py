"""The learners that have a Numba loop, beside it, on a small grid and a 64x64 one; and every learner's compiling."""

import rljax
from bench.baselines.worlds import tables_of
from bench.report import installed
from bench.tabular import sweep_side
from rljax import agents, envs
from rljax.base.timing import Side

TABULAR = [name for name, agent in agents.BUILT_IN.items() if agent.tabular]
STEPS = {1: 3_000_000, 32: 500_000, 4096: 10_000}


def run(report):
    for name in TABULAR:
        seconds = rljax.sweep("windy", name, seeds=256, steps=100, progress=False).timings["compile"]
        report.figure(f"{name}: seconds to trace and compile its three kernels", seconds, at_most=2)
    worlds = {"cliff": envs.make("cliff-walking"), "64x64": envs.make("random-maze", size=64, seed=1, step_reward=-1)}
    for world_name, world in worlds.items():
        for runs, steps in STEPS.items():
            for name, numba in numba_sides(tables_of([world]), runs, steps).items():
                title, ours = f"{name}, {world_name}, {runs} runs", sweep_side([world], name, runs, steps, 2)
                rates = report.race(title, {"rljax": ours, "numba": numba})
                report.figure(
                    f"{title}: rljax / numba", rates["rljax"] / rates["numba"], at_least=2 if runs > 1 else 0.5
                )


def numba_sides(world, runs, steps):
    if not installed("numba"):
        return {}
    from bench.baselines import numba_loops

    decay, planning_steps = agents.SarsaLambda.trace_decay, agents.DynaQ.planning_steps
    return {
        "sarsa-lambda": Side(lambda: numba_loops.sarsa_lambda(*world, runs, steps, decay), runs * steps, 2),
        "dyna-q": Side(lambda: numba_loops.dyna_q(*world, runs, steps, planning_steps), runs * steps, 2),
    }
