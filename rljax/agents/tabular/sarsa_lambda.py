"""SARSA(lambda): each error also corrects the actions that led up to it."""

import jax

from rljax import traces
from rljax.agents.tabular.on_policy import WithTraces
from rljax.base.transition import Transition
from rljax.traces import TracedTable


class SarsaLambda(WithTraces):
    """SARSA with eligibility traces."""

    name = "sarsa-lambda"

    def learn(self, q: TracedTable, t: Transition, next_action: jax.Array, step: jax.Array) -> TracedTable:
        rates = self.step_size_at(step), self.discount, self.trace_decay
        return traces.sarsa_lambda_update(q, t, next_action, *rates, self.replacing)
