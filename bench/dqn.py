"""The DQN headline: gradient updates a second on CartPole, with the same network, batch and updates on every side."""

import jax
import jax.numpy as jnp

import rljax
from bench.baselines import dqn_peers as peers
from bench.report import installed
from rljax import agents
from rljax.base.machine import cores
from rljax.base.timing import Side
from rljax.compiler.device import on_cpu

AGENT = agents.DQN(
    hidden=(64, 64),
    batch_size=peers.BATCH,
    capacity=peers.CAPACITY,
    num_envs=peers.ENVS,
    train_every=8,
    warmup=peers.WARMUP + 1,
)
FLOP_PER_UPDATE = 2.35e6  # two forward passes and a backward one on 64 transitions, and a forward one on 8


def updates(runs, steps):
    return runs * (steps - peers.WARMUP) // 8


def sides_for(runs, steps, repeats=3, task="CartPole-v1"):
    work = updates(runs, steps)

    def sweep():
        env = "cartpole" if task == "CartPole-v1" else f"gymnax:{task}"
        return rljax.sweep(env, AGENT, seeds=runs, steps=steps, eval_episodes=0, progress=False)

    sides = {"rljax": Side(sweep, work, repeats)}
    if installed("gymnax", "flashbax"):
        sides["recipe"] = Side(peers.recipe(runs, steps, task=task), work, repeats)
        if on_cpu() and runs > 1 and runs % cores() == 0:
            sides["recipe split by hand"] = Side(peers.recipe(runs, steps, cores(), task), work, repeats)
    return sides


def matrix_product_rate(report):
    matrix = jax.random.normal(jax.random.key(0), (3072, 3072))
    product = jax.jit(lambda x: jnp.matmul(x, x, precision="highest"))
    return report.race("float32 matrix product", {"FLOP": Side(lambda: product(matrix), 2 * 3072**3)})["FLOP"]


def run(report):
    peak = matrix_product_rate(report)
    for runs, steps in ((1, 200_000), (32, 40_000), (256, 16_000)):
        sides = sides_for(runs, steps)
        if installed("rejax"):
            # Each of its updates costs the same, and so much that a tenth of them gives its rate.
            sides["rejax"] = Side(peers.rejax_dqn(runs, steps // 10), updates(runs, steps // 10), repeats=1)
        rates = report.race(f"{runs} runs", sides)
        for name, target in (("recipe", 2), ("recipe split by hand", 1.25), ("rejax", 10)):
            if name in rates:
                report.figure(
                    f"{runs} runs: rljax / {name}", rates["rljax"] / rates[name], at_least=target if runs > 1 else 1
                )
        report.figure(f"{runs} runs: share of the matrix-product rate", rates["rljax"] * FLOP_PER_UPDATE / peak)
    if installed("gymnax", "flashbax"):
        rates = report.race("Breakout, 8 runs", sides_for(8, 1600, 1, "Breakout-MinAtar"))
        report.figure("Breakout, 8 runs: rljax / recipe", rates["rljax"] / rates["recipe"], at_least=2)
