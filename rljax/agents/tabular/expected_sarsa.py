"""Expected SARSA: q(s, a) moves toward r + discount * sum of pi(a' | s') q(s', a')."""

from typing import Any

import jax

from rljax import td
from rljax.agents.tabular.base import QTable, TabularControl
from rljax.base.transition import Transition


class ExpectedSarsa(TabularControl):
    """SARSA with the next action averaged out."""

    name = "expected-sarsa"

    def update(self, key: jax.Array, state: QTable, t: Transition, step: jax.Array) -> tuple[QTable, dict[str, Any]]:
        next_probs = self.explore_probs(self.values(state, t.next_obs), step + 1)
        return QTable(td.expected_sarsa_update(state.q, t, next_probs, self.step_size_at(step), self.discount)), {}
