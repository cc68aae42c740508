"""Values that change with the step. Every argument may be traced, so a schedule's ends and length can be swept."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rljax.base.errors import unknown


def linear(step: ArrayLike, start: ArrayLike, end: ArrayLike, steps: ArrayLike) -> jax.Array:
    """A straight line from `start` to `end` over `steps` steps, and `end` from then on.

    >>> rljax.schedules.linear(jnp.array([0, 50, 200]), 1.0, 0.5, steps=100).tolist()
    [1.0, 0.75, 0.5]
    """
    done = _progress(step, steps)
    return (1 - done) * start + done * end


def exponential(step: ArrayLike, start: ArrayLike, end: ArrayLike, steps: ArrayLike) -> jax.Array:
    """A constant ratio a step from `start` to `end`, both above zero, and `end` from then on."""
    done = _progress(step, steps)
    return jnp.exp((1 - done) * jnp.log(start) + done * jnp.log(end))


def inverse_time(step: ArrayLike, start: ArrayLike, half_life: ArrayLike) -> jax.Array:
    """start / (1 + step / half_life), which meets the Robbins-Monro conditions."""
    return jnp.divide(start, 1 + jnp.divide(step, half_life))


def ramp(step: ArrayLike, start: ArrayLike, end: ArrayLike | None, steps: ArrayLike) -> ArrayLike:
    """`linear`, or the constant `start` if there is no `end`."""
    return start if end is None else linear(step, start, end, steps)


KINDS = ("linear", "exponential", "inverse-time")


def of_kind(kind: str, step: ArrayLike, start: ArrayLike, end: ArrayLike | None, steps: ArrayLike) -> ArrayLike:
    """A "linear" or "exponential" way to `end`; or "inverse-time", which halves in `steps` and stops at any `end`."""
    if kind not in KINDS:
        raise unknown("schedule", kind, KINDS)
    if kind == "inverse-time":
        value = inverse_time(step, start, jnp.maximum(steps, 1))
        return value if end is None else jnp.maximum(value, end)
    return ramp(step, start, end, steps) if kind == "linear" or end is None else exponential(step, start, end, steps)


def ramp_or(
    step: ArrayLike, start: ArrayLike | None, end: ArrayLike | None, steps: ArrayLike, usual: tuple[float, float]
) -> ArrayLike:
    """`ramp`; with no `start`, from the `usual` one to `end`, or else to the usual end."""
    if start is None:
        start, end = usual[0], usual[1] if end is None else end
    return ramp(step, start, end, steps)


def _progress(step: ArrayLike, steps: ArrayLike) -> jax.Array:
    return jnp.where(jnp.less(step, steps), step / jnp.maximum(steps, 1), 1.0)
