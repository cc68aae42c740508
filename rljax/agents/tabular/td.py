"""TD prediction: v(s) moves toward r + discount * v(s')."""

from typing import Any

import jax

from rljax import td, traces
from rljax.agents.tabular.prediction import Estimate, Prediction
from rljax.base.transition import Transition
from rljax.settings import fraction, setting


class TD(Prediction):
    """Learns the value of a given policy by TD(0), or by TD(lambda)."""

    name = "td"

    trace_decay: float | None = setting(None, fraction, "lambda; unset is TD(0), which keeps no traces")

    def remember(self, v: jax.Array) -> Any:
        return v if self.trace_decay is None else traces.TracedTable.of(v)

    def update(
        self, key: jax.Array, state: Estimate, t: Transition, step: jax.Array
    ) -> tuple[Estimate, dict[str, Any]]:
        rates = self.step_size_at(step), self.discount
        if self.trace_decay is None:
            return state.replace(memory=td.td0_update(state.memory, t, *rates)), {}
        return state.replace(memory=traces.td_lambda_update(state.memory, t, *rates, self.trace_decay)), {}
