"""Value iteration beside its peers, and large maps through the command line."""

import os
import tempfile
from pathlib import Path

import jax
import numpy as np

import rljax
from bench.baselines import planners
from bench.report import command, installed
from rljax import envs, planning
from rljax.base.timing import Side, seconds

DISCOUNT, EPSILON = 0.99, 1e-4


def scattered(side, seed=0):
    """Rows of a square map in which a quarter of the cells are walls, and one route is kept open."""
    cells = np.where(np.random.default_rng(seed).random((side, side)) < 0.25, "#", ".")
    cells[0], cells[:, -1] = ".", "."
    cells[0, 0], cells[-1, -1] = "S", "G"
    return ["".join(row) for row in cells]


def run(report):
    tables = jax.jit(envs.Gridworld.mdp)
    large = [envs.gridworld(scattered(256), slip=0.2, step_reward=-1)]
    for title, grids in (
        ("one of 65,536 states", large),
        ("1,000 of 121 states", envs.random_mazes(1000, slip=0.2, step_reward=-1)),
    ):
        versus_peers(report, title, [jax.device_get(tables(grid)) for grid in grids])
    with tempfile.TemporaryDirectory() as folder:
        maps(report, Path(folder))


def versus_peers(report, title, mdps):
    batch = jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *mdps))
    solve, single = jax.jit(jax.vmap(planning.value_iteration, (0, None))), jax.device_put(mdps[0])
    ours = (
        (lambda: solve(batch, DISCOUNT).v)
        if len(mdps) > 1
        else lambda: planning.value_iteration(single, DISCOUNT).v[None]
    )
    sides = {"rljax": Side(ours, len(mdps), 3)}
    if installed("mdptoolbox"):
        sides["pymdptoolbox"] = Side(planners.toolbox(mdps, DISCOUNT, EPSILON), len(mdps), 3)
    if installed("mdpax"):  # it compiles for each MDP and solves them in turn, so a few give its rate
        sides["mdpax"] = Side(planners.mdpax(mdps[:10], DISCOUNT, EPSILON), len(mdps[:10]), 3)
    rates, exact = report.race(title, sides), planning.solve(mdps[0], DISCOUNT).v
    for name, side in sides.items():
        report.figure(f"{title}: {name}, largest error", np.abs(side.call()[0] - exact).max(), at_most=0.01)
        if name != "rljax":
            report.figure(f"{title}: rljax / {name}", rates["rljax"] / rates[name], at_least=2)


def maps(report, folder):
    (folder / "large.txt").write_text("\n".join(scattered(512)))
    for number, settings in enumerate(
        [[], ["env.slip=0.1"], ["env.slip=0.1", "env.step_reward=-1"], ["discount=1", "env.step_reward=-1"]]
    ):
        cold = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / f"cache{number}")}
        options = [part for setting in settings for part in ("--set", setting)]
        elapsed, peak, _ = command("-m", "rljax", "solve", "--env", folder / "large.txt", "--json", *options, env=cold)
        report.figure(f"solve 512x512 {' '.join(settings)}: seconds", elapsed, at_most=10)
        report.figure(f"solve 512x512 {' '.join(settings)}: GiB", peak, at_most=2)
    (folder / "many").mkdir()
    for number in range(4096):
        (folder / "many" / f"{number}.txt").write_text("\n".join(scattered(5 + number % 60, number)))
    report.figure(
        "load 4,096 maps of 60 sizes: seconds", seconds(lambda: len(envs.load_maps(folder / "many"))), at_most=10
    )
    result = rljax.sweep(envs.load_maps(folder / "many"), "q-learning", steps=1000, exact=False)
    report.figure("their compiled groups", len(result.record["groups"]), at_most=6)
