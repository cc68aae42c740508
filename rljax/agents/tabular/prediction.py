"""What the learners of a given policy's value share."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rljax import policies
from rljax.agents.tabular.base import Tabular
from rljax.mdp import checked_policy
from rljax.protocol import Spec
from rljax.tables import read


class Estimate(struct.PyTreeNode):
    memory: Any
    """The `[S]` table, or something with a `table`."""
    policy: jax.Array
    """`[S, A]` weights of the actions, or `[A]` for all states."""

    @property
    def v(self) -> jax.Array:
        return getattr(self.memory, "table", self.memory)

    def weights(self, obs: jax.Array) -> jax.Array:
        return self.policy if self.policy.ndim == 1 else read(self.policy, obs)


class Prediction(Tabular):
    """Follows `policy`. A subclass needs `update`, and `remember` if it keeps more than a table."""

    estimates: ClassVar[str] = "v"

    policy: Any = None
    """An array of `[S]` actions or of `[S, A]` probabilities; by default, uniform."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.policy, list | tuple):  # a pytree would make a leaf of each number
            object.__setattr__(self, "policy", np.asarray(self.policy))

    def remember(self, v: jax.Array) -> Any:
        """The memory that holds the first table."""
        return v

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if self.policy is not None and not any(isinstance(x, jax.core.Tracer) for x in (self.policy, spec.legal)):
            checked_policy(self.policy, spec.num_states or 0, spec.num_actions, spec.legal)

    def followed_policy(self, spec: Spec) -> jax.Array:
        return policies.normalised(jnp.broadcast_to(self._weights(spec), (spec.num_states, spec.num_actions)))

    def init(self, key: jax.Array, spec: Spec) -> Estimate:
        return Estimate(self.remember(self.initial_v(spec)), self._weights(spec).astype(jnp.float32))

    def act(self, key: jax.Array, state: Estimate, obs: jax.Array, step: jax.Array) -> jax.Array:
        return policies.sample(key, state.weights(obs))

    def final_policy(self, state: Estimate, obs: jax.Array) -> jax.Array:
        return policies.normalised(state.weights(obs))

    def values(self, state: Estimate, obs: jax.Array) -> jax.Array:
        return read(state.v, obs)

    def learned(self, state: Estimate) -> Estimate:
        return Estimate(state.v, state.policy)

    def resumed(self, state: Estimate, learned: Estimate) -> Estimate:
        return state.replace(memory=self.remember(learned.v))

    def _weights(self, spec: Spec) -> jax.Array:
        if self.policy is None:
            return jnp.ones(spec.num_actions) if spec.legal is None else jnp.asarray(spec.legal)
        return jax.nn.one_hot(self.policy, spec.num_actions) if jnp.ndim(self.policy) == 1 else jnp.asarray(self.policy)
