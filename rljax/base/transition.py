"""One step of experience."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Transition(NamedTuple):
    """`next_obs` is always the real successor. Only `terminated` stops bootstrapping; `truncated` is a time limit."""

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any = False
    truncated: Any = False
    extras: Any = None
    """What the agent's `decide` gave beside the action."""

    @property
    def ends(self) -> tuple[Any, Any]:
        return self.terminated, self.truncated

    @property
    def ended(self) -> jax.Array:
        """Whether the episode is over, for either reason."""
        return jnp.logical_or(self.terminated, self.truncated)
