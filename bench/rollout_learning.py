"""How well PPO and PQN learn: the interquartile mean of the final `greedy_return`, on seeds they were not tuned on."""

import jax

import rljax
from bench.baselines import rejax_runs
from bench.baselines.worlds import CueThenDelay
from bench.report import installed
from rljax import agents, stats

SEEDS = 16  # tuning used seeds from 1,000 up
PENDULUM = agents.PPO(discount=0.95, entropy_weight=0.0)
DOOR_AND_KEY = "navix:Navix-DoorKey-5x5-v0"


def run(report):
    def learn(title, env, agent, steps, seeds=SEEDS, eval_episodes=32, **target):
        result = rljax.sweep(env, agent, seeds=seeds, steps=steps, eval_episodes=eval_episodes, progress=False)
        iqm, low, high = stats.interval(result.runs["greedy_return"], "iqm")
        report.figure(f"{title}, {steps} steps", iqm, low=low, high=high, seconds=result.timings["run"], **target)

    for name in ("ppo", "pqn"):
        learn(f"{name}, cartpole", "cartpole", name, 500_000, at_least=475)
        learn(f"{name}, acrobot", "acrobot", name, 500_000, at_least=-100)
        learn(f"{name}, cue", CueThenDelay(), name, 100_000, eval_episodes=256, at_most=0.1)
        learn(f"recurrent {name}, cue", CueThenDelay(), agents.make(name, recurrent=True), 100_000, at_least=0.95)
    learn("ppo, pendulum", "pendulum", PENDULUM, 500_000, at_least=-200)
    if installed("navix"):
        learn(
            "ppo, door and key",
            DOOR_AND_KEY,
            agents.PPO(convolve=False, activation="relu", learning_rate=1e-3, discount=0.95),
            300_000,
            at_least=0.95,
        )
    if installed("rejax"):
        breakout(report)


def breakout(report, seeds=4, steps=2**20):
    for name, agent in rejax_runs.OURS.items():
        train = jax.jit(jax.vmap(rejax_runs.algorithm(name, "Breakout-MinAtar", steps).train))
        _, (_, returns) = train(jax.random.split(jax.random.key(0), seeds))
        theirs = float(returns[:, -1].mean())
        result = rljax.sweep(
            "gymnax:Breakout-MinAtar", agent, seeds=seeds, steps=steps, eval_episodes=128, progress=False
        )
        report.figure(f"{name}, Breakout, {steps} steps", result.runs["greedy_return"].mean(), at_least=theirs)
