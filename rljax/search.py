"""Random and Sobol search: lists of configurations for `rljax.sweep(configs=...)`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rljax.base.errors import UsageError
from rljax.settings import checked, count, number, positive

MAX_SAMPLES = 2**20


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, spread evenly or, with `log`, by ratio. With `whole`, both ends are included."""

    low: float
    high: float
    log: bool = False
    whole: bool = False

    def __post_init__(self) -> None:
        checked(
            "the low end of a log range" if self.log else "a range's low end",
            self.low,
            positive if self.log else number(),
        )
        checked("a range's high end", self.high, number(self.low, above=True))

    def at(self, share: float) -> float:
        high = self.high + self.whole
        value = self.low * (high / self.low) ** share if self.log else self.low + share * (high - self.low)
        return min(math.floor(value), math.floor(self.high)) if self.whole else min(value, self.high)


def linear(low: float, high: float, whole: bool = False) -> Range:
    """A range that is drawn from evenly."""
    return Range(low, high, False, whole)


def log(low: float, high: float, whole: bool = False) -> Range:
    """A range in which each factor of ten is as likely as another."""
    return Range(low, high, True, whole)


Space = Mapping[str, Range | Sequence[Any]]
"""For each setting, a range or a list to choose from."""


def random(space: Space, samples: int, seed: int = 0) -> list[dict[str, Any]]:
    """`samples` independent draws."""
    generator = _generator(space, samples, seed)
    return _configurations(space, generator.random((int(samples), len(space))))


def sobol(space: Space, samples: int, seed: int = 0) -> list[dict[str, Any]]:
    """`samples` points of a scrambled Sobol sequence, which covers the space more evenly, above all at a power of 2."""
    from scipy.stats import qmc  # slow to import

    generator = _generator(space, samples, seed)
    points = qmc.Sobol(len(space), rng=generator).random_base2((int(samples) - 1).bit_length())
    return _configurations(space, points[: int(samples)])


def _generator(space: Space, samples: int, seed: int) -> np.random.Generator:
    checked("samples", samples, count(1, MAX_SAMPLES))
    if not space or not all(
        isinstance(axis, Range) or (isinstance(axis, list | tuple) and axis) for axis in space.values()
    ):
        raise UsageError("a search needs settings, each with search.linear(...), search.log(...) or a list of values")
    return np.random.default_rng(checked("the search's seed", seed, count()))


def _configurations(space: Space, points: np.ndarray) -> list[dict[str, Any]]:
    def value(axis: Range | Sequence[Any], share: float) -> Any:
        return axis.at(share) if isinstance(axis, Range) else axis[int(share * len(axis))]

    return [dict(zip(space, map(value, space.values(), point), strict=True)) for point in points.tolist()]
