"""One command that checks and times whatever device is present, within eight minutes.

Each sweep's steps are chosen so that it takes a few seconds on the device at hand; the figures record them.
"""

import importlib
import time

import jax
import numpy as np

import rljax
from bench import dqn, replay, updates
from bench.baselines.worlds import tables_of
from bench.compiled import advance_program, step_loop
from bench.report import Side, installed
from bench.tabular import sweep_side
from rljax import agents, envs, planning
from rljax.compiler import device
from rljax.compiler.xla.hints import compiler_options
from rljax.compiler.xla.loops import BURST

TABULAR_UPDATES = {"cpu": 2**28}.get(jax.default_backend(), 2**35)
DQN_UPDATES = {"cpu": 2**17}.get(jax.default_backend(), 2**21)
ON_ACCELERATOR = not device.on_cpu()
ROUND = 2000 if ON_ACCELERATOR else 200  # steps that make whole windows, and there whole bursts


def run(report):
    began = time.perf_counter()
    checks(report)
    tabular(report)
    networks(report)
    every_agent(report)
    replay.run(report, capacities=(1000, 1_000_000), kinds=((4, 64, False), (4, 64, True)), turns=1000)
    updates.run(report, batches=(4096,))
    report.figure("minutes in all", (time.perf_counter() - began) / 60, at_most=8)


def checks(report):
    with jax.default_matmul_precision("bfloat16"):
        lake = envs.make("frozen-lake").mdp()
        values = [solver(lake, 0.99).start_value for solver in (planning.value_iteration, planning.policy_iteration)]
    report.figure(
        "error of the solvers under bfloat16 products", max(abs(float(v) - 0.542026) for v in values), at_most=2e-5
    )
    cliff = rljax.sweep("cliff-walking", agents.QLearning(step_size=0.5, discount=1.0), seeds=1000, episodes=100)
    report.figure(
        "Q-learning's return in the book's figure 6.3", cliff.runs["mean_return"].mean(), at_least=-82.8, at_most=-78.8
    )
    for env, agent in (("frozen-lake", "sarsa"), ("cartpole", "dqn")):
        first, second, fewer = (rljax.sweep(env, agent, seeds=seeds, steps=4000).runs for seeds in (40, 40, 3))
        report.figure(f"{agent} repeats bit for bit", first.equals(second), at_least=1)
        report.figure(f"{agent} is the same in a smaller sweep", first.head(3).equals(fewer))


def launches_per_step(env, agent, runs):
    program = advance_program(env, agent, runs, device.device_memory(0))
    loop = step_loop(program.lower().compile(compiler_options()).as_text())
    return loop.launches * (loop.trips / BURST if device.on_gpu() else 1)


def tabular(report):
    cliff = envs.make("cliff-walking")
    world = tables_of([cliff])
    for runs in (4096, 65_536, 1_048_576):
        steps = int(np.clip(TABULAR_UPDATES // runs // ROUND * ROUND, ROUND, 100_000))
        sides = {"rljax": sweep_side([cliff], "q-learning", runs, steps, 1, keep_agents=False)}
        if installed("rlax"):
            from bench.baselines import plain_jax

            fewer = steps if ON_ACCELERATOR else max(100, steps // 1000 * 100)
            sides["plain jax"] = Side(plain_jax.program(world, runs, fewer), runs * fewer, 1)
        if _has_numba_cuda():
            from bench.baselines import cuda_kernel

            sides["cuda kernel"] = Side(cuda_kernel.program(world, runs, steps), runs * steps, 1)
        title = f"cliff, {runs} runs of {steps} steps"
        rates = report.race(title, sides)
        report.figure(
            f"{title}: microseconds per step",
            1e6 * runs / rates["rljax"],
            kernels=launches_per_step(cliff, "q-learning", runs),
        )
        for name, target in (("plain jax", 2), ("cuda kernel", None)):
            if name in rates:
                report.figure(f"{title}: rljax / {name}", rates["rljax"] / rates[name], at_least=target)
    if "H100" in jax.devices()[0].device_kind:
        report.figure("updates a second at the largest size", rates["rljax"], at_least=5e9)


def every_agent(report, runs=4096):
    names = [name for name in agents.BUILT_IN if name != "dqn"]
    sides = {name: sweep_side([envs.make("four-rooms")], name, runs, 5 * ROUND, 1) for name in names}
    report.race(f"four-rooms, {runs} runs", sides)


def _has_numba_cuda():
    return (
        jax.default_backend() == "gpu" and installed("numba") and importlib.import_module("numba.cuda").is_available()
    )


def networks(report):
    for runs in (32, 256, 2048):
        steps = 8 * int(np.clip(DQN_UPDATES // runs, 100, 4000))
        sides = dqn.sides_for(runs, steps, repeats=1)
        sides.pop("recipe split by hand", None)
        title = f"dqn, {runs} runs of {steps} steps"
        rates = report.race(title, sides)
        report.figure(f"{title}: microseconds per step of all runs", 1e6 * runs / rates["rljax"])
        if "recipe" in rates:
            report.figure(
                f"{title}: rljax / recipe", rates["rljax"] / rates["recipe"], at_least=2 if ON_ACCELERATOR else None
            )
