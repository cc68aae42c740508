"""What the SARSA family shares: it takes the very action that it used in its target."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from rljax.agents.tabular.base import TabularControl, action_table
from rljax.base.transition import Transition
from rljax.batching import when
from rljax.protocol import Spec
from rljax.settings import flag, fraction, setting
from rljax.tables import read
from rljax.traces import TracedTable

UNDECIDED = -1


class OnPolicyState(struct.PyTreeNode):
    memory: Any
    """The table, or something with a `table`."""
    next_action: jax.Array

    @property
    def q(self) -> jax.Array:
        return getattr(self.memory, "table", self.memory)


class OnPolicy(TabularControl):
    """A subclass needs only `learn`; one that keeps more than a table also has `remember` and `recall`."""

    def remember(self, q: jax.Array) -> Any:
        """The memory that holds the first table."""
        return q

    def recall(self, memory: Any, obs: jax.Array) -> jax.Array:
        """One state's action values."""
        return read(memory, obs)

    def learn(self, memory: Any, t: Transition, next_action: jax.Array, step: jax.Array) -> Any:
        """The memory after a transition that `next_action` follows."""
        raise NotImplementedError(f"{type(self).__name__} must define learn")

    def init(self, key: jax.Array, spec: Spec) -> OnPolicyState:
        return OnPolicyState(self.remember(action_table(spec, self.initial_value)), jnp.int32(UNDECIDED))

    def resumed(self, state: OnPolicyState, learned: Any) -> OnPolicyState:
        return state.replace(memory=self.remember(learned.q))

    def act(self, key: jax.Array, state: OnPolicyState, obs: jax.Array, step: jax.Array) -> jax.Array:
        def first_action(_: jax.Array) -> jax.Array:
            return self.explore(key, self.recall(state.memory, obs), step)

        return when(state.next_action == UNDECIDED, first_action, state.next_action)

    def update(
        self, key: jax.Array, state: OnPolicyState, t: Transition, step: jax.Array, next_action: Any = None
    ) -> tuple[OnPolicyState, dict[str, Any]]:
        """`next_action` is for recorded episodes, in which the choice was made already."""
        if next_action is None:
            next_action = self.explore(key, self.recall(state.memory, t.next_obs), step + 1)
        return OnPolicyState(
            self.learn(state.memory, t, next_action, step), jnp.where(t.ended, UNDECIDED, next_action)
        ), {}


class WithTraces(OnPolicy):
    """Its memory is a table with eligibility traces."""

    trace_decay: float = setting(0.9, fraction, "lambda: how slowly the credit for an earlier action fades")
    replacing: bool = setting(True, flag, "a visit resets its trace; false adds to it, which can diverge", static=True)

    def remember(self, q: jax.Array) -> TracedTable:
        return TracedTable.of(q)

    def recall(self, q: TracedTable, obs: jax.Array) -> jax.Array:
        return q.row(obs)
