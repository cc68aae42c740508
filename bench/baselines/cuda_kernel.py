"""The ceiling on a GPU: one CUDA thread for each run, with the whole loop in one kernel.

NUMBA_ENABLE_CUDASIM=1 runs it without a card.
"""

import numpy as np
from numba import cuda, float32
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32

from bench.baselines.worlds import DISCOUNT, EPSILON, POINTS, STEP_SIZE

THREADS = 128


@cuda.jit
def _kernel(moves, pays, start, time_limit, steps, generators, tables, curves):
    run = cuda.grid(1)
    if run >= len(tables):
        return
    q, s, length, earned = tables[run], start, 0, float32(0)
    for window in range(POINTS):
        returns, episodes = float32(0), float32(0)
        for _ in range(steps // POINTS):
            explore = xoroshiro128p_uniform_float32(generators, run) < float32(EPSILON)
            best, candidates, a = max(max(q[s, 0], q[s, 1]), max(q[s, 2], q[s, 3])), 0, 0
            for option in range(4):
                candidates += 1 if explore or q[s, option] == best else 0
            skip = min(int(float32(candidates) * xoroshiro128p_uniform_float32(generators, run)), candidates - 1)
            for option in range(4):
                if explore or q[s, option] == best:
                    a = option if skip == 0 else a
                    skip -= 1
            outcome, reward = moves[s, a], pays[s, a]
            after = outcome >> 1
            ahead = float32(0) if outcome & 1 else max(max(q[after, 0], q[after, 1]), max(q[after, 2], q[after, 3]))
            q[s, a] += float32(STEP_SIZE) * (reward + float32(DISCOUNT) * ahead - q[s, a])
            s, length, earned = after, length + 1, earned + reward
            if outcome & 1 or length >= time_limit:
                returns, episodes = returns + earned, episodes + float32(1)
                s, length, earned = start, 0, float32(0)
        curves[run, window, 0], curves[run, window, 1] = returns, episodes


def program(world, runs, steps):
    """A call that trains in one world with no slip, and gives the tables and curves on the host."""
    generators = create_xoroshiro128p_states(runs, seed=0)
    moves, pays = cuda.to_device(world.outcome[0]), cuda.to_device(world.reward[0])

    def call():
        tables = cuda.to_device(np.zeros((runs, *moves.shape), np.float32))
        curves = cuda.device_array((runs, POINTS, 2), np.float32)
        _kernel[-(-runs // THREADS), THREADS](
            moves, pays, world.start, world.time_limit, steps, generators, tables, curves
        )
        return tables.copy_to_host(), curves.copy_to_host()

    return call
