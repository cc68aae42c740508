"""The lecture's worked example, one update at a time: step size 0.5, discount 0.9, and Q starting at 0."""

import numpy as np

from rljax import Transition, envs, planning, td
from rljax.results.grid_text import grid_text

env = envs.make("lecture-grid")
ACTIONS = {(0, 1): 0, (1, 0): 1, (0, -1): 2, (-1, 0): 3}
NAMES = ["up", "right", "down", "left"]
REWARDS = {(3, 2): 10.0, (3, 1): -10.0}
EPISODES = [[(1, 1), (1, 2), (2, 2), (3, 2)], [(1, 1), (2, 1), (3, 1)], [(1, 1), (2, 1), (2, 2), (3, 2)]]


def state(x, y):
    """The lecture counts (x, y) from 1, with y upward; rljax numbers the cells row by row from the top."""
    return (2 - y) * 3 + x - 1


for learner in ("SARSA", "Q-learning"):
    print(f"\n{learner}")
    q = np.zeros((6, 4))
    for number, cells in enumerate([*EPISODES, EPISODES[1]], 1):
        print(f"  episode {number}")
        actions = [ACTIONS[tuple(move)] for move in np.diff(cells, axis=0)]
        for here, there, action, next_action in zip(cells, cells[1:], actions, [*actions[1:], 0], strict=False):
            t = Transition(state(*here), action, REWARDS.get(there, 0.0), state(*there), terminated=there in REWARDS)
            before = q[t.obs, action]
            if learner == "SARSA":
                q = td.sarsa_update(q, t, next_action, step_size=0.5, discount=0.9)
            else:
                q = td.q_learning_update(q, t, step_size=0.5, discount=0.9)
            print(f"    Q({here}, {NAMES[action]}): {before:g} -> {q[t.obs, action]:g}")

best = planning.solve(env, discount=0.9)
print(f"\nThe exact answer\n{grid_text(env, best.v, best.policy)}")
