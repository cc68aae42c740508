"""n-step TD: v(s) moves toward n rewards and the value of the state after them."""

from typing import Any

import jax
from jax.typing import ArrayLike

from rljax import n_step
from rljax.agents.tabular.prediction import Estimate, Prediction
from rljax.base.transition import Transition
from rljax.n_step import Backlog
from rljax.settings import count, setting


class NStepTD(Prediction):
    """Learns the value of a given policy from n rewards at a time."""

    name = "n-step-td"

    n_step: int = setting(4, count(1, 100), "rewards in each target", static=True)

    def remember(self, v: jax.Array) -> Backlog:
        return Backlog.of(v, self.n_step, keeps_step_sizes=self.step_size_power is not None)

    def update(
        self, key: jax.Array, state: Estimate, t: Transition, step: jax.Array
    ) -> tuple[Estimate, dict[str, Any]]:
        def update(v: jax.Array, window: Transition, step_size: ArrayLike, valid: jax.Array) -> jax.Array:
            return n_step.td_update(v, window, step_size, self.discount, valid)

        return state.replace(memory=state.memory.after(t, self.step_size_at(step), update)), {}
