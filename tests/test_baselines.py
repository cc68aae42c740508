"""The programs that rljax is timed against must do the same work."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rljax
from bench.baselines import gymnasium_loop
from bench.baselines.worlds import tables_of
from rljax import envs

STEPS = 4000
ENV = envs.make("cliff-walking", slip=0.1, time_limit=300)
WORLD = tables_of([ENV])


def loops():
    pytest.importorskip("numba")
    from bench.baselines import numba_loops

    return numba_loops


def plain():
    pytest.importorskip("rlax")
    from bench.baselines import plain_jax

    return plain_jax.program(WORLD, 64, STEPS)()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "baseline"),
    [
        ("q-learning", lambda: gymnasium_loop.q_learning(WORLD, 16, STEPS)),
        ("q-learning", plain),
        ("q-learning", lambda: loops().q_learning(*WORLD, 64, STEPS)),
        ("sarsa-lambda", lambda: loops().sarsa_lambda(*WORLD, 64, STEPS, 0.9)),
        ("dyna-q", lambda: loops().dyna_q(*WORLD, 64, STEPS, 5)),
    ],
)
def test_a_baseline_learns_as_rljax_does(agent, baseline):
    returns, episodes = baseline()[1].sum(axis=1).T
    ours = rljax.sweep(ENV, agent, seeds=64, steps=STEPS, exact=False).runs
    for theirs, column in ((episodes, ours["episodes"]), (returns / episodes, ours["mean_return"])):
        assert np.mean(theirs) == pytest.approx(column.mean(), abs=float(5 * column.std() / np.sqrt(len(theirs))))


@pytest.mark.slow
def test_the_cuda_kernel_finds_the_optimal_values_in_the_simulator():
    pytest.importorskip("numba")
    script = """
import numpy as np
from bench.baselines import cuda_kernel, worlds
outcome, reward = np.int32([[[0, 2, 0, 0], [2, 5, 2, 0], [4, 4, 4, 4]]]), np.zeros((1, 3, 4), np.float32)
reward[0, 1, 1] = 1
tables, curves = cuda_kernel.program(worlds.Tables(outcome, reward, 0, 0, 50), 2, 600)()
print(*tables[0, :2, 1], curves[0, :, 1].sum())
"""
    simulated = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    output = subprocess.run(
        [sys.executable, "-c", script], env=simulated, cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    *values, episodes = map(float, output.stdout.split() or pytest.fail(output.stderr))
    assert values == pytest.approx([0.99, 1], abs=1e-3)
    assert 230 < episodes < 300
