"""The tabular headline: `rljax.sweep`, curves on, beside Numba, plain JAX and a Gymnasium loop."""

import jax

import rljax
from bench.baselines.worlds import tables_of
from bench.report import Side, installed, seconds
from rljax import agents, envs

RUNS, STEPS = 4096, 100_000


def sweep_side(worlds, agent, runs, steps, repeats=5, **options):
    options = {"exact": False, "progress": False, **options}
    return Side(
        lambda: rljax.sweep(worlds, agent, seeds=runs // len(worlds), steps=steps, **options), runs * steps, repeats
    )


def users_vmap(env, agent, runs, steps, repeats=3):
    train = jax.jit(jax.vmap(lambda key: rljax.train(key, env, agent, steps)))
    keys = jax.random.split(jax.random.key(0), runs)
    return Side(lambda: train(keys), runs * steps, repeats)


def run(report):
    workloads = {"cliff": [envs.make("cliff-walking")], "mazes": envs.random_mazes(RUNS, 32, slip=0.1)}
    for title, worlds in workloads.items():
        sides = {"rljax": sweep_side(worlds, "q-learning", RUNS, STEPS), **baselines(tables_of(worlds))}
        if title == "cliff":
            sides["rljax with exact scores"] = sweep_side(worlds, "q-learning", RUNS, STEPS, exact=True)
            sides["jit(vmap(train))"] = users_vmap(worlds[0], agents.QLearning(), RUNS, STEPS)
        rates = report.race(title, sides)
        targets = {"numba": 2 if jax.__version_info__ >= (0, 12) else 1.3, "plain jax": 10, "gymnasium": None}
        for name in targets.keys() & rates.keys():
            report.figure(f"{title}: rljax / {name}", rates["rljax"] / rates[name], at_least=targets[name])
        if title == "cliff":
            report.figure(
                "cliff: share added by exact scores", rates["rljax"] / rates["rljax with exact scores"] - 1, at_most=0.2
            )
            if "plain jax" in rates:
                report.figure(
                    "cliff: jit(vmap(train)) / plain jax", rates["jit(vmap(train))"] / rates["plain jax"], at_least=5
                )
        else:
            exact = sweep_side(worlds, "q-learning", RUNS, STEPS, exact=True)
            report.figure("mazes: seconds added by exact scores", seconds(exact.call) - exact.work / rates["rljax"])


def baselines(world):
    sides = {}
    if installed("numba"):
        from bench.baselines import numba_loops

        sides["numba"] = Side(lambda: numba_loops.q_learning(*world, RUNS, STEPS), RUNS * STEPS)
    if installed("rlax"):
        from bench.baselines import plain_jax

        sides["plain jax"] = Side(plain_jax.program(world, RUNS, STEPS), RUNS * STEPS, repeats=1)
    if installed("gymnasium"):
        from bench.baselines import gymnasium_loop

        # Its runs go one after another, so two of them give its rate.
        sides["gymnasium"] = Side(lambda: gymnasium_loop.q_learning(world, 2, STEPS), 2 * STEPS, repeats=3)
    return sides
