"""n-step SARSA: q(s, a) moves toward n rewards and the value of the action after them."""

import jax
from jax.typing import ArrayLike

from rljax import n_step
from rljax.agents.tabular.on_policy import OnPolicy
from rljax.base.transition import Transition
from rljax.n_step import Backlog
from rljax.settings import count, setting
from rljax.tables import read


class NStepSarsa(OnPolicy):
    """SARSA that waits for n rewards before it updates."""

    name = "n-step-sarsa"

    n_step: int = setting(4, count(1, 100), "rewards in each target", static=True)

    def remember(self, q: jax.Array) -> Backlog:
        return Backlog.of(q, self.n_step, keeps_step_sizes=self.step_size_power is not None)

    def recall(self, backlog: Backlog, obs: jax.Array) -> jax.Array:
        return read(backlog.table, obs)

    def learn(self, backlog: Backlog, t: Transition, next_action: jax.Array, step: jax.Array) -> Backlog:
        def update(q: jax.Array, window: Transition, step_size: ArrayLike, valid: jax.Array) -> jax.Array:
            return n_step.sarsa_update(q, window, next_action, step_size, self.discount, valid)

        return backlog.after(t, self.step_size_at(step), update)
