"""Dyna-Q: Q-learning on each real transition, then on transitions imagined from a learned model."""

from typing import Any, NamedTuple

import jax

from rljax import models, td
from rljax.agents.tabular.base import TabularControl, action_table
from rljax.base.errors import UsageError
from rljax.base.transition import Transition
from rljax.protocol import Spec
from rljax.settings import count, setting


class DynaState(NamedTuple):
    q: jax.Array
    model: models.Model


class DynaQ(TabularControl):
    """Model-based: plans with a model that counts outcomes, and so is right for stochastic worlds too."""

    name = "dyna-q"

    planning_steps: int = setting(5, count(0, 100_000), "imagined updates after each real one", static=True)

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if spec.num_successors is None:
            raise UsageError("dyna-q needs the most outcomes that an action can have; set num_successors in the spec")

    def init(self, key: jax.Array, spec: Spec) -> DynaState:
        assert spec.num_states is not None and spec.num_successors is not None
        model = models.Model.empty(spec.num_states, spec.num_actions, spec.num_successors)
        return DynaState(action_table(spec, self.initial_value), model)

    def learned(self, state: DynaState) -> DynaState:
        return state

    def update(
        self, key: jax.Array, state: DynaState, t: Transition, step: jax.Array
    ) -> tuple[DynaState, dict[str, Any]]:
        q = td.q_learning_update(state.q, t, self.step_size_at(step), self.discount)
        model = state.model.observe(t)

        def step_size(imagined: Transition) -> Any:
            """By count, it is that of the real visits to the imagined pair."""
            return self.after_visits(lambda: model.visits(imagined.obs, imagined.action)).step_size_at(step)

        return DynaState(models.plan(key, q, model, self.planning_steps, step_size, self.discount), model), {}
