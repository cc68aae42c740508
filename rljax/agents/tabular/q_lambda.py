"""Watkins's Q(lambda): each Q-learning error also corrects the greedy actions that led up to it."""

import jax

from rljax import traces
from rljax.agents.tabular.on_policy import WithTraces
from rljax.base.transition import Transition
from rljax.traces import TracedTable


class QLambda(WithTraces):
    """Q-learning with eligibility traces, which an exploring action cuts."""

    name = "q-lambda"

    def learn(self, q: TracedTable, t: Transition, next_action: jax.Array, step: jax.Array) -> TracedTable:
        rates = self.step_size_at(step), self.discount, self.trace_decay
        return traces.q_lambda_update(q, t, next_action, *rates, self.replacing)
