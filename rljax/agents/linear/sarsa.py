"""Semi-gradient SARSA: the weights of the active tiles move by their share of r + discount * q(s', a') - q(s, a)."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rljax import spaces, td, tiles
from rljax.agents.tabular.on_policy import UNDECIDED, OnPolicy, OnPolicyState
from rljax.base.errors import UsageError
from rljax.base.transition import Transition
from rljax.protocol import Spec
from rljax.settings import count, setting
from rljax.spaces import Box
from rljax.tables import entry

_MOST_NUMBERS = 32  # in an observation; with more, no two share a tile


class Weights(struct.PyTreeNode):
    weights: jax.Array
    """`[features, A]`."""
    spec: Spec

    @property
    def memory(self) -> "Weights":
        return self


class LinearSarsa(OnPolicy):
    """SARSA on tile-coded features, for any world whose observations are bounded."""

    name = "linear-sarsa"
    tabular: ClassVar[bool] = False

    step_size = 0.3
    epsilon = 0.01
    tilings: int = setting(8, count(1, 64), "offset grids; step_size is shared among them", static=True)
    tiles: int = setting(8, count(1, 4096), "tiles along each side of a grid", static=True)
    max_features: int = setting(2**16, count(64, 2**26), "past this many tiles, they are hashed", static=True)
    bounds: Box | None = struct.field(pytree_node=False, default=None)
    """What to tile, in place of the world's own bounds."""

    def learn(self, memory: Weights, t: Transition, next_action: jax.Array, step: jax.Array) -> Weights:
        value, next_value = (
            entry(self.recall(memory, t.obs), t.action),
            entry(self.recall(memory, t.next_obs), next_action),
        )
        change = self.step_size_at(step) * td.td_error(value, next_value, t, self.discount)
        return memory.replace(weights=tiles.nudge(memory.weights, self.features(memory.spec, t.obs), t.action, change))

    def recall(self, memory: Weights, obs: Any) -> jax.Array:
        return memory.spec.masked(obs, tiles.values(memory.weights, self.features(memory.spec, obs)))

    def features(self, spec: Spec, obs: Any) -> jax.Array:
        """The rows of weights that an observation has. A numbered state has its own, which makes this plain SARSA."""
        if spec.num_states is not None:
            return jnp.reshape(obs, 1)
        point = jnp.concatenate([jnp.ravel(part).astype(jnp.float32) for part in jax.tree.leaves(obs)])
        low, high = self._box(spec)
        return tiles.active(point, low, high, self.tilings, self.tiles, self.max_features)

    def init(self, key: jax.Array, spec: Spec) -> OnPolicyState:
        rows = spec.num_states or tiles.num_features(
            len(self._box(spec)[0]), self.tilings, self.tiles, self.max_features
        )
        each = self.initial_value / (1 if spec.num_states else self.tilings)
        return OnPolicyState(Weights(jnp.full((rows, spec.num_actions), each, jnp.float32), spec), jnp.int32(UNDECIDED))

    def values(self, state: Any, obs: Any) -> jax.Array:
        return self.recall(state.memory, obs)

    def learned(self, state: Any) -> Weights:
        return state.memory

    def resumed(self, state: OnPolicyState, learned: Weights) -> OnPolicyState:
        return state.replace(memory=state.memory.replace(weights=learned.weights))

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if spec.num_states is not None:
            return
        size = sum(int(np.prod(box.shape)) for box in spaces.boxes(spec.observation))
        if size > _MOST_NUMBERS:
            raise UsageError(
                f"an observation of {size:,} numbers is too large to tile (the limit is {_MOST_NUMBERS}); use dqn"
            )
        if self.bounds is not None and (not isinstance(self.bounds, Box) or self.bounds.shape not in ((), (size,))):
            raise UsageError(
                f"bounds must be an rljax.Box with a low and a high for each of the {size} numbers observed"
            )
        if len(unbounded := np.flatnonzero(~(np.abs(self._box(spec)) < 1e30).all(axis=0))):
            raise UsageError(
                f"tiles need bounds, and entry {unbounded[0]} of the observation has none; give the world's spec "
                "obs=rljax.Box(low, high), or in Python or file.py:Name, the agent bounds=rljax.Box(low, high)"
            )

    def _box(self, spec: Spec) -> np.ndarray:
        """`[2, D]`: the lowest and the highest of each number."""
        own = np.hstack([_ends(box) for box in spaces.boxes(spec.observation)])
        return own if self.bounds is None else np.broadcast_to(_ends(self.bounds), own.shape)


def _ends(box: Box) -> np.ndarray:
    ends = np.reshape(box.bounds, (2, -1))
    return ends.clip(0, 1) if box.dtype == "bool" else ends
