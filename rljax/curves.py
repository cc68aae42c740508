"""A run's sums in each window of training, and the metrics made from them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct

from rljax.errors import UsageError

_COUNTED = ("returns", "episodes", "steps")


class Metrics(NamedTuple):
    """What a run did. A mean over no episodes is NaN."""

    steps: Any
    episodes: Any
    mean_return: Any
    final_return: Any
    """The mean return in the last tenth of training."""
    curves: dict[str, Any]
    """For each window: its mean "return", its "episodes" and "steps", and the mean of all that `update` reports."""


class Totals(struct.PyTreeNode):
    """`[points, len(names)]` sums, each kept as two float32 numbers so that it never stalls."""

    high: Any
    low: Any
    names: tuple[str, ...] = struct.field(pytree_node=False)

    @classmethod
    def empty(cls, points: int, reported: Iterable[str]) -> Self:
        if taken := {*_COUNTED, "return"}.intersection(reported):
            raise UsageError(f"an agent's update may not report {min(taken)!r}; give it another name")
        names = (*_COUNTED, *reported)
        zeros = jnp.zeros((points, len(names)), jnp.float32)
        return cls(zeros, zeros, names)

    def row(self, values: Mapping[str, Any]) -> jax.Array:
        """`values` in the order of the columns."""
        return jnp.stack(jnp.broadcast_arrays(*(jnp.float32(values[name]) for name in self.names)), axis=-1)

    def add(self, amounts: jax.Array, window: Any = slice(None)) -> Self:
        """With `amounts` added to one window, or to all. `low` gathers the rounding errors (Knuth's two-sum)."""
        before = self.high[window]
        after = before + amounts
        added = after - before
        error = (before - (after - added)) + (amounts - added)
        return self.replace(high=self.high.at[window].set(after), low=self.low.at[window].add(error))

    def metrics(self) -> Metrics:
        returns, _, _, *reported = (self.high + self.low).T
        episodes, steps = (self.high[:, 1:3].astype(jnp.int32) + self.low[:, 1:3].astype(jnp.int32)).T
        last_tenth = -max(1, len(returns) // 10)
        means = {name: sums / steps for name, sums in zip(self.names[3:], reported, strict=True)}
        return Metrics(
            steps=steps.sum(),
            episodes=episodes.sum(),
            mean_return=ordered_sum(returns) / episodes.sum(),
            final_return=ordered_sum(returns[last_tenth:]) / episodes[last_tenth:].sum(),
            curves={"return": returns / episodes, "episodes": episodes, "steps": steps, **means},
        )


def ordered_sum(values: jax.Array) -> jax.Array:
    """A pairwise sum in a fixed order. XLA's own order, and so its rounding, depends on the size of the batch."""
    values = jnp.pad(values, (0, (1 << (len(values) - 1).bit_length()) - len(values)))
    while len(values) > 1:
        values = values[: len(values) // 2] + values[len(values) // 2 :]
    return values[0]
