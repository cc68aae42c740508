"""Q-learning: q(s, a) moves toward r + discount * max q(s', .)."""

from typing import Any

import jax

from rljax import td
from rljax.agents.tabular.base import QTable, TabularControl
from rljax.base.transition import Transition


class QLearning(TabularControl):
    """Off-policy TD control: learns the greedy policy's values while it explores."""

    name = "q-learning"

    def update(self, key: jax.Array, state: QTable, t: Transition, step: jax.Array) -> tuple[QTable, dict[str, Any]]:
        return QTable(td.q_learning_update(state.q, t, self.step_size_at(step), self.discount)), {}
