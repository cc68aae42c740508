"""A run's sums in each window of training, and the metrics made from them."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct

from rljax.base.errors import UsageError
from rljax.protocol import Weighted

FIRST_SUMS = ("returns", "episodes", "steps")
LAST_SUMS = ("lengths", "rewards", "discounted", "gained_early", "lost_early", "terminations")
"""What an agent reports is stored between these. "returns" and "lengths" are of the episodes that ended."""
_OUR_CURVES = (
    "return",
    "length",
    "reward",
    "score",
    "regret",
    "online_regret",
    "value_error",
    "greedy",
    "greedy_return",
)
_WEIGHT = "weight of "


class Metrics(NamedTuple):
    """What a run did. A mean over no episodes is NaN. "Final" is the last tenth of training."""

    steps: Any
    episodes: Any
    mean_return: Any
    final_return: Any
    curves: dict[str, Any]
    """For each window: "episodes", "steps", the mean "return", "length" and "reward", and what `update` reports."""
    mean_reward: Any
    """Reward a step."""
    final_reward: Any
    mean_length: Any


def reported_sums(info: Mapping[str, Any]) -> dict[str, Any]:
    """What to add up for the numbers that one update reports."""
    if taken := {*FIRST_SUMS, *LAST_SUMS, *_OUR_CURVES}.intersection(info):
        raise UsageError(f"an agent's update may not report {min(taken)!r}; give it another name")
    weighted = {name: value for name, value in sorted(info.items()) if isinstance(value, Weighted)}
    products = {name: jnp.where(weight > 0, value * weight, 0) for name, (value, weight) in weighted.items()}
    return dict(sorted(info.items())) | products | {_WEIGHT + name: each.weight for name, each in weighted.items()}


class Totals(struct.PyTreeNode):
    """`[points, len(names)]` sums, each kept as two float32 numbers so that it never stalls."""

    high: Any
    low: Any
    names: tuple[str, ...] = struct.field(pytree_node=False)

    @classmethod
    def empty(cls, points: int, reported: tuple[str, ...]) -> Self:
        names = (*FIRST_SUMS, *reported, *LAST_SUMS)
        zeros = jnp.zeros((points, len(names)), jnp.float32)
        return cls(zeros, zeros, names)

    def __getitem__(self, name: str) -> jax.Array:
        """One sum in each window. Counts are whole numbers."""
        high, low = self.high[:, self.names.index(name)], self.low[:, self.names.index(name)]
        return high.astype(jnp.int32) + low.astype(jnp.int32) if name in ("episodes", "steps") else high + low

    def row(self, values: Mapping[str, Any]) -> jax.Array:
        """`values` in the order of the columns."""
        return jnp.stack(jnp.broadcast_arrays(*(jnp.float32(values[name]) for name in self.names)), axis=-1)

    def gather(self, amounts: jax.Array, window: jax.Array) -> Self:
        """With `amounts` added plainly, which is accurate if a window that lasts is `settled` now and then."""
        return self.replace(low=self.low.at[window].add(amounts, mode="drop"))

    def settled(self, window: jax.Array) -> Self:
        return self.replace(low=self.low.at[window].set(0)).add(self.low[window], window)

    def add(self, amounts: jax.Array, window: jax.Array) -> Self:
        """With `amounts` added to one window. `low` gathers the rounding errors (Knuth's two-sum)."""
        before = self.high[window]
        after = before + amounts
        added = after - before
        error = (before - (after - added)) + (amounts - added)
        return self.replace(high=self.high.at[window].set(after), low=self.low.at[window].add(error))

    def metrics(self) -> Metrics:
        episodes, steps = self["episodes"], self["steps"]
        ratios = {"return": ("returns", "episodes"), "length": ("lengths", "episodes"), "reward": ("rewards", "steps")}
        for name in self.names[len(FIRST_SUMS) : -len(LAST_SUMS)]:
            if not name.startswith(_WEIGHT):
                ratios[name] = name, _WEIGHT + name if _WEIGHT + name in self.names else "steps"

        def mean(curve: str, first_window: int = 0) -> jax.Array:
            total, count = (self[name][first_window:] for name in ratios[curve])
            return ordered_sum(total) / count.sum()

        curves = {curve: self[total] / self[count] for curve, (total, count) in ratios.items()}
        last_tenth = -windows_in_a_tenth(len(steps))
        return Metrics(
            steps=steps.sum(),
            episodes=episodes.sum(),
            mean_return=mean("return"),
            final_return=mean("return", last_tenth),
            curves={"episodes": episodes, "steps": steps, **curves},
            mean_reward=mean("reward"),
            final_reward=mean("reward", last_tenth),
            mean_length=mean("length"),
        )


def windows_in_a_tenth(points: int) -> int:
    return max(1, points // 10)


def ordered_sum(values: jax.Array) -> jax.Array:
    """A pairwise sum in a fixed order. XLA's own order, and so its rounding, depends on the size of the batch."""
    values = jnp.pad(values, (0, (1 << (len(values) - 1).bit_length()) - len(values)))
    while len(values) > 1:
        values = values[: len(values) // 2] + values[len(values) // 2 :]
    return values[0]
