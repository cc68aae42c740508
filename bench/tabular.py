"""The tabular headline: `rljax.sweep`, curves on, beside Numba, plain JAX and a Gymnasium loop."""

import jax
import jax.numpy as jnp

import rljax
from bench.baselines.worlds import tables_of
from bench.report import installed
from rljax import agents, envs
from rljax.base.timing import Side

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
        targets = {"numba": 3.5 if title == "cliff" else 5, "plain jax": 10, "gymnasium": None}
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
        one_run(report, title, worlds[:1])
    own_loop(report)


def one_run(report, title, worlds, steps=20_000_000):
    if installed("numba"):
        from bench.baselines import numba_loops

        numba = Side(lambda: numba_loops.q_learning(*tables_of(worlds), 1, steps), steps, 3)
        rates = report.race(
            f"{title}, one run", {"rljax": sweep_side(worlds, "q-learning", 1, steps, 3), "numba": numba}
        )
        report.figure(f"{title}, one run: rljax / numba", rates["rljax"] / rates["numba"], at_least=0.5)


def own_loop(report, steps=5000):
    """A researcher's scan, with ordinary keys and nothing else of rljax's."""
    outcomes, rewards, start, *_ = tables_of([envs.make("cliff-walking")])
    outcomes, rewards = jnp.asarray(outcomes[0]), jnp.asarray(rewards[0])

    def step(carry, _):
        key, q, s = carry
        key, coin, choice = jax.random.split(key, 3)
        a = jnp.where(jax.random.uniform(coin) < 0.1, jax.random.randint(choice, (), 0, 4), q[s].argmax())
        after, ended = outcomes[s, a] >> 1, outcomes[s, a] & 1
        q = q.at[s, a].add(0.1 * (rewards[s, a] + 0.99 * (1 - ended) * q[after].max() - q[s, a]))
        return (key, q, jnp.where(ended, start, after)), None

    def train(key):
        return jax.lax.scan(step, (key, jnp.zeros(outcomes.shape), start), length=steps)[0][1]

    keys = jax.random.split(jax.random.key(0), RUNS)
    programs = {"fused_vmap": jax.jit(rljax.fused_vmap(train)), "jax.vmap": jax.jit(jax.vmap(train))}
    rates = report.race("a plain scan", {n: Side(lambda f=f: f(keys), RUNS * steps, 2) for n, f in programs.items()})
    report.figure("a plain scan: fused_vmap / jax.vmap", rates["fused_vmap"] / rates["jax.vmap"], at_least=8)


def baselines(world):
    sides = {}
    if installed("numba"):
        from bench.baselines import numba_loops

        sides["numba"] = Side(lambda: numba_loops.q_learning(*world, RUNS, STEPS), RUNS * STEPS)
    if installed("rlax"):
        from bench.baselines import plain_jax

        # It is so slow that a tenth of the steps give its rate.
        sides["plain jax"] = Side(plain_jax.program(world, RUNS, STEPS // 10), RUNS * STEPS // 10, repeats=1)
    if installed("gymnasium"):
        from bench.baselines import gymnasium_loop

        # Its runs go one after another, so two of them give its rate.
        sides["gymnasium"] = Side(lambda: gymnasium_loop.q_learning(world, 2, STEPS), 2 * STEPS, repeats=3)
    return sides
