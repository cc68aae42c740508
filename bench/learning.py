"""How well DQN learns: the interquartile mean of the final agent's `greedy_return`, on seeds it was not tuned on."""

import jax

import rljax
from bench.report import installed
from rljax import agents, envs, stats
from rljax.run.rollout import episode_return

SEEDS = 32  # tuning used seeds from 1,000 up
MOUNTAIN_CAR = agents.DQN(
    learning_rate=4e-3,
    learning_rate_end=0.0,
    learning_rate_steps=300_000,
    discount=0.999,
    n_step=6,
    target_period=600,
    epsilon_end=0.05,
    epsilon_steps=10_000,
)
TASKS = [
    ("cartpole", agents.DQN(), 200_000, 475),
    ("acrobot", agents.DQN(), 200_000, -100),
    ("mountain-car", MOUNTAIN_CAR, 300_000, -110),
]


def run(report):
    for env, agent, steps, target in TASKS:
        result = rljax.sweep(env, agent, seeds=SEEDS, steps=steps)
        iqm, low, high = stats.interval(result.runs["greedy_return"], "iqm")
        report.figure(f"{env}, {steps} steps", iqm, low=low, high=high, seconds=result.timings["run"], at_least=target)
    if installed("gymnax"):
        breakout(report)


def breakout(report):
    env = envs.make("gymnax:Breakout-MinAtar")
    play = jax.vmap(lambda key: episode_return(key, env, lambda key, obs: jax.random.randint(key, (), 0, 3)))
    random = float(jax.jit(play)(jax.random.split(jax.random.key(0), 1000)).mean())
    result = rljax.sweep(env, "dqn", seeds=4, steps=100_000)
    report.figure("Breakout, random policy", random)
    returns = result.runs["greedy_return"]
    report.figure(
        "Breakout, 100000 steps", returns.mean(), low=returns.min(), seconds=result.timings["run"], at_least=4 * random
    )
