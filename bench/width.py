"""Every agent x kind of world x interface, for one run and for many; then planners, statistics, files and plots.

It looks for gaps, so its worlds are not the headline's: a slippery maze, a table with many outcomes, and vectors.
"""

import contextlib
import io
import tempfile
from pathlib import Path

import jax
import numpy as np

import rljax
from bench import updates
from bench.tabular import sweep_side, users_vmap
from rljax import agents, cli, envs, planning, plots
from rljax.base.timing import Side, seconds

WORLDS = {"random-maze": {"size": 21, "seed": 3, "slip": 0.2}, "blackjack": {}, "acrobot": {}}
SIZES = {"kernel": {1: 2_000_000, 1024: 20_000}, "network": {1: 40_960, 32: 5120}}
"""The steps of each run, by the number of runs."""
RUNS = (1, 64, 4096)


def run(report):
    jax.config.update("jax_enable_compilation_cache", False)
    for name, agent in agents.BUILT_IN.items():
        for world in [world for world in WORLDS if world != "acrobot" or not agent.tabular]:
            for runs, steps in SIZES["network" if agent.has_network else "kernel"].items():
                interfaces(report, name, world, runs, steps)
    updates.run(report)
    with tempfile.TemporaryDirectory() as folder:
        for runs in RUNS:
            surroundings(report, runs, Path(folder, str(runs)))


def interfaces(report, name, world, runs, steps):
    settings = {"warmup": 0} if name == "dqn" else {}
    env, agent = envs.make(world, **WORLDS[world]), agents.make(name, **settings)
    settings |= {f"env.{key}": value for key, value in WORLDS[world].items()}
    words = f"sweep --env {world} --agent {name} --seeds {runs} --steps {steps} --no-exact --eval-episodes 0".split()

    def command():
        with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
            cli.main(words + [f"--set={key}={value}" for key, value in settings.items()])

    sides = {
        "train": users_vmap(env, agent, runs, steps, 1),
        "sweep": sweep_side([env], agent, runs, steps, 1, eval_episodes=0),
        "command": Side(command, runs * steps, 1),
    }
    report.race(f"{name}, {world}, {runs} runs", sides)


def surroundings(report, runs, folder):
    mazes = envs.random_mazes(runs, 9, seed=5, slip=0.15)
    mdps = jax.jit(jax.vmap(envs.Gridworld.mdp))(jax.tree.map(lambda *leaves: np.stack(leaves), *mazes))
    uniform = np.full((81, 4), 0.25)
    solvers = {
        "value_iteration": lambda mdp: planning.value_iteration(mdp, 0.97),
        "policy_iteration": lambda mdp: planning.policy_iteration(mdp, 0.97),
        "policy_evaluation": lambda mdp: planning.policy_evaluation(mdp, uniform, 0.97),
    }
    batched = {name: jax.jit(jax.vmap(solver)) for name, solver in solvers.items()}
    report.race(
        f"{runs} mazes", {name: Side(lambda solve=solve: solve(mdps), runs, 1) for name, solve in batched.items()}
    )
    side = min(8, round(runs**0.25))
    vary = {"step_size": np.linspace(0.1, 1, side), "epsilon": np.linspace(0.05, 0.4, side)}
    result = rljax.sweep("windy", "sarsa", vary=vary, seeds=max(1, runs // side**2), steps=20_000)
    tasks = {
        "summary": lambda: len(result.summary()),
        "save": lambda: result.save(folder),
        "load": lambda: len(rljax.load(folder).runs),
        "curves": lambda: plots.curves(result, folder / "a.png").dpi,
        "sensitivity": lambda: plots.sensitivity(result, "epsilon", folder / "b.png").dpi,
        "heatmap": lambda: plots.heatmap(result, "step_size", "epsilon", folder / "c.png").dpi,
    }
    for name, task in tasks.items():
        report.figure(f"{runs} runs: {name}, seconds", seconds(task))
