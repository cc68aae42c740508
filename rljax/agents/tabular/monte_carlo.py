"""Monte Carlo prediction: v(s) moves toward the return that followed s."""

from typing import Any

import jax

from rljax import monte_carlo
from rljax.agents.tabular.prediction import Estimate, Prediction
from rljax.base.transition import Transition


class MonteCarlo(Prediction):
    """Learns the value of a given policy from whole episodes, at every visit."""

    name = "monte-carlo"

    def remember(self, v: jax.Array) -> monte_carlo.EpisodicTable:
        return monte_carlo.EpisodicTable.of(v)

    def update(
        self, key: jax.Array, state: Estimate, t: Transition, step: jax.Array
    ) -> tuple[Estimate, dict[str, Any]]:
        return state.replace(memory=monte_carlo.update(state.memory, t, self.step_size_at(step), self.discount)), {}
