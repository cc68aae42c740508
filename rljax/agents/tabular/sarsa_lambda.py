"""SARSA(lambda): each error also corrects the actions that led up to it."""

import jax

from rljax import traces
from rljax.agents.tabular.on_policy import OnPolicy
from rljax.base.transition import Transition
from rljax.settings import flag, fraction, setting
from rljax.traces import TracedTable


class SarsaLambda(OnPolicy):
    """SARSA with eligibility traces."""

    name = "sarsa-lambda"

    trace_decay: float = setting(0.9, fraction, "lambda: how slowly the credit for an earlier action fades")
    replacing: bool = setting(True, flag, "a visit resets its trace; false adds to it, which can diverge", static=True)

    def remember(self, q: jax.Array) -> TracedTable:
        return TracedTable.of(q)

    def recall(self, q: TracedTable, obs: jax.Array) -> jax.Array:
        return q.row(obs)

    def learn(self, q: TracedTable, t: Transition, next_action: jax.Array, step: jax.Array) -> TracedTable:
        rates = self.step_size_at(step), self.discount, self.trace_decay
        return traces.sarsa_lambda_update(q, t, next_action, *rates, self.replacing)
