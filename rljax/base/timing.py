"""Timing rivals side by side."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax


class Side(NamedTuple):
    call: Callable[[], Any]
    work: float
    """Updates, or whatever is counted, in one call."""
    repeats: int = 5


class Rate(NamedTuple):
    """Work a second: the median repeat, the slowest and the fastest."""

    median: float
    low: float
    high: float
    first_call_extra: float
    """The seconds by which the first call, which is left out of the rest, took longer."""


def seconds(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - began


def rates(sides: Mapping[str, Side]) -> dict[str, Rate]:
    """After a first call each, the sides take turns, so that a machine's drift falls on all alike."""
    first = {name: seconds(side.call) for name, side in sides.items()}
    times: dict[str, list[float]] = {name: [] for name in sides}
    for turn in range(max(side.repeats for side in sides.values())):
        for name, side in sides.items():
            if turn < side.repeats:
                times[name].append(seconds(side.call))

    def rate(name: str) -> Rate:
        work, median = sides[name].work, statistics.median(times[name])
        return Rate(work / median, work / max(times[name]), work / min(times[name]), max(0.0, first[name] - median))

    return {name: rate(name) for name in sides}
