"""PPO and PQN beside rejax: steps a second, with the same network and the same number of updates."""

import math

import rljax
from bench.baselines import rejax_runs
from bench.dqn import matrix_product_rate
from bench.report import installed
from rljax import envs
from rljax.base.machine import cores
from rljax.base.timing import Side

WORLDS = {"CartPole-v1": "cartpole", "Breakout-MinAtar": "gymnax:Breakout-MinAtar"}
ROLLOUTS = {"CartPole-v1": {1: 600, 32: 40, 256: 10}, "Breakout-MinAtar": {1: 150, 32: 10, 256: 2}}
TARGETS = {"ppo": {"rejax": 2, "rejax split by hand": 1.25}, "pqn": {"rejax": 3, "rejax split by hand": 1.5}}


def flop_per_step(name, spec):
    """A forward pass to act or to value, and in each epoch one forward and two backward, less the inputs' gradient."""
    first, rest = 64 * math.prod(spec.obs_shape), 64 * (64 + spec.num_actions)
    passes = (first + rest) + rejax_runs.EPOCHS * (2 * first + 3 * rest)
    return 2 * (2 * passes if name == "ppo" else passes + first + rest)


def run(report):
    if not installed("rejax"):
        return
    peak = matrix_product_rate(report)
    for task, sizes in ROLLOUTS.items():
        env = envs.make(WORLDS[task])
        for name, agent in rejax_runs.OURS.items():
            for runs, rollouts in sizes.items():
                steps, title = rollouts * rejax_runs.ENVS * rejax_runs.ROLLOUT, f"{name}, {task}, {runs} runs"
                options = {"seeds": runs, "steps": steps, "eval_episodes": 0, "progress": False}
                calls = {
                    "rljax": lambda given=(env, agent), options=options: rljax.sweep(*given, **options),
                    "rejax": rejax_runs.program(name, task, runs, steps),
                }
                if runs > 1:
                    calls["rejax split by hand"] = rejax_runs.program(name, task, runs, steps, cores())
                rates = report.race(title, {side: Side(call, runs * steps, 1) for side, call in calls.items()})
                for side in list(calls)[1:]:
                    target = TARGETS[name][side] if runs > 1 else 1
                    report.figure(f"{title}: rljax / {side}", rates["rljax"] / rates[side], at_least=target)
                share = rates["rljax"] * flop_per_step(name, env.spec) / peak
                report.figure(f"{title}: share of the matrix-product rate", share)
