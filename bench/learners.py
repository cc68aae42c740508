"""Every tabular learner on a small grid and a 64x64 one, and the two with the most work a step beside Numba."""

from bench.baselines.worlds import tables_of
from bench.report import Side, installed
from bench.tabular import sweep_side
from rljax import agents, envs

TABULAR = [name for name in agents.BUILT_IN if name != "dqn"]
STEPS = {1: 300_000, 256: 40_000, 4096: 10_000}
PLANNING_STEPS = 20


def run(report):
    worlds = {"cliff": envs.make("cliff-walking"), "64x64": envs.make("random-maze", size=64, seed=1, step_reward=-1)}
    for world_name, world in worlds.items():
        for runs, steps in STEPS.items():
            title = f"{world_name}, {runs} runs"
            learners = {name: agents.make(name) for name in TABULAR} | {
                "long planning": agents.DynaQ(planning_steps=PLANNING_STEPS)
            }
            sides = {
                name: sweep_side([world], agent, runs, steps, 2, keep_agents=False) for name, agent in learners.items()
            }
            rates = report.race(title, sides | numba_sides(tables_of([world]), runs, steps))
            for name in ("td", "actor-critic"):
                report.figure(f"{title}: {name} / q-learning", rates[name] / rates["q-learning"], at_least=0.5)
            planned = (1 / rates["long planning"] - 1 / rates["dyna-q"]) / (
                PLANNING_STEPS - agents.DynaQ.planning_steps
            )
            real = 1 / rates["dyna-q"] - agents.DynaQ.planning_steps * planned
            report.figure(f"{title}: cost of a planning update / a real one", planned / real, at_most=1)
            for name in ("sarsa-lambda", "dyna-q"):
                if f"numba {name}" in rates:
                    report.figure(
                        f"{title}: {name} / numba",
                        rates[name] / rates[f"numba {name}"],
                        at_least=1 if runs > 1 else None,
                    )


def numba_sides(world, runs, steps):
    if not installed("numba"):
        return {}
    from bench.baselines import numba_loops

    decay, planning_steps = agents.SarsaLambda.trace_decay, agents.DynaQ.planning_steps
    return {
        "numba sarsa-lambda": Side(lambda: numba_loops.sarsa_lambda(*world, runs, steps, decay), runs * steps, 2),
        "numba dyna-q": Side(lambda: numba_loops.dyna_q(*world, runs, steps, planning_steps), runs * steps, 2),
    }
