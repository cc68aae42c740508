"""Checks of a user's numbers, on the host. Each gives them in their plain form, or says what is wrong."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rljax.base.errors import UsageError

_NOISE = 1e-6  # what arithmetic such as 1 - 0.8 - 0.2 can leave below 0
_ROUNDING, _MOST_ROUNDING = 5.001e-4, 5e-3  # of a probability written to three decimals, and of a row of them


def distributions(probabilities: np.ndarray, row: Callable[..., str]) -> np.ndarray:
    """`probabilities` with each last axis summing to exactly 1. `row` describes, by its index, one that is off."""
    negative, probabilities = (probabilities < -_NOISE).any(axis=-1), np.where(probabilities < 0, 0, probabilities)
    sums, counts = probabilities.sum(axis=-1), np.count_nonzero(probabilities, axis=-1)
    wrong = ~(np.abs(sums - 1) <= np.minimum(counts * _ROUNDING, _MOST_ROUNDING))
    if wrong.any():  # equal shares are plain even in two decimals, as thirds are in 0.33
        share = np.round(1 / np.maximum(counts, 1), 2)[..., None]
        wrong &= (sums == 0) | ((probabilities > 0) & (np.abs(probabilities - share) > _NOISE)).any(axis=-1)
    if (wrong | negative).any():
        at = tuple(np.argwhere(wrong | negative)[0].tolist())
        fault = "include a negative number" if negative[at] else f"sum to {sums[at]:.6g}"
        raise UsageError(f"{row(*at)} {fault}; they must be at least 0 and sum to 1")
    return probabilities / sums[..., None]


def checked_policy(policy: Any, num_states: int, num_actions: int, legal: Any = None) -> np.ndarray:
    """A policy of `[S]` actions or `[S, A]` probabilities, as the second, or an error that says what is wrong."""
    policy = numbers("policy", policy)
    if policy.shape == (num_states,):
        if not np.isin(policy, np.arange(num_actions)).all():
            raise UsageError(f"a policy's actions must be whole numbers from 0 to {num_actions - 1}")
        policy = np.eye(num_actions)[policy.astype(int)]
    if policy.shape != (num_states, num_actions):
        raise UsageError(f"policy must have shape ({num_states},) or {(num_states, num_actions)}, not {policy.shape}")
    if legal is not None and (lacking := (policy > 0) & ~np.asarray(legal)).any():
        raise UsageError(
            "policy takes action {1} in state {0}, which has no such action".format(*np.argwhere(lacking)[0])
        )
    return distributions(policy, "the policy's probabilities in state {}".format)


def numbers(name: str, values: Any, forbids: bool = False) -> np.ndarray:
    """Finite float64 numbers; also -inf, where that `forbids` an action."""
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise UsageError(f"{name} must be a rectangular array of numbers") from None
    if not (array < np.inf if forbids else np.isfinite(array)).all():
        raise UsageError(f"{name} holds NaN or infinity; every entry must be finite{', or -inf' * forbids}")
    return array


def fitted(name: str, values: Any, shape: tuple[int, ...], forbids: bool = False) -> np.ndarray:
    """`numbers` of that shape, or one that stands for them all."""
    array = numbers(name, values, forbids)
    if array.shape not in ((), shape):
        raise UsageError(f"{name} must have shape {shape}, not {array.shape}")
    return np.broadcast_to(array, shape)


def state_numbers(name: str, values: Any, num_states: int) -> np.ndarray:
    states = numbers(name, values)
    wrong = (states < 0) | (states >= num_states) | (states != np.floor(states))
    if wrong.any():
        raise UsageError(f"{name} names state {states[wrong][0]:g}; the states are 0 to {num_states - 1}")
    return states.astype(np.int32)
