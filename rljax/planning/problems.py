"""From worlds and their tables to the problems that the host solves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from rljax.errors import UsageError
from rljax.mdp import MDP
from rljax.planning.sparse import HUB, SparseMDPs, across, bounds, matrix
from rljax.protocol import Env

_CANCELLED = 4 * np.finfo(float).eps


class Problems(NamedTuple):
    mdps: SparseMDPs
    baseline: np.ndarray
    """For each problem, what has been taken off all its values: the worth of an endless episode of plain steps.

    Far from a goal, values differ from it by less than its rounding.
    """
    pays: np.ndarray
    """`[N, A]` flags of the actions that beat a plain step."""
    discount: np.ndarray


def tables_of(world: Env | MDP) -> MDP:
    """The tables of a finite world, as NumPy arrays, computed in float64."""
    if isinstance(world, MDP):
        return jax.tree.map(np.asarray, world)
    with jax.enable_x64(True), jax.default_device(_host_device()):
        mdp = _mdp(world.replace(name="") if world.name else world)
    if mdp is None:
        raise UsageError(f"{world.name or type(world).__name__} is not a finite MDP, so it has no exact solution")
    return tables_of(mdp)


def pose(tables: Sequence[MDP], discounts: Sequence[float], reachable_only: bool = False) -> Problems:
    """Problems from MDPs of one shape."""
    whole = jax.tree.map(lambda *parts: np.concatenate(parts), *tables)
    discount = np.asarray(discounts, float)
    mdps = _moves(whole, discount)
    mdps = mdps.only(mdps.reached() if reachable_only else np.argsort(mdps.problem, kind="stable"))

    rows, hub = mdps.problem * tables[0].num_states + mdps.state.clip(0), (mdps.state == HUB)[:, None]
    chance, reward = (part.take(rows, axis=0).astype(float, copy=False) for part in (whole.probability, whole.reward))
    ends = whole.terminated.take(rows, axis=0).astype(bool, copy=False)
    legal = ~hub if whole.legal is None else whole.legal[rows].astype(bool) & ~hub
    plain = _plain_reward(mdps, reward, (chance > 0) & ~ends & legal[..., None])
    # Where the horizon is longer than any path, a baseline would only cost digits.
    shift = np.where(np.diff(mdps.firsts) * (1 - discount) >= 1, plain, 0)
    baseline = np.divide(shift, 1 - discount, out=np.zeros_like(shift), where=discount < 1)

    ending, onward = across(np.add, chance * ends), discount[mdps.problem, None]
    if shift.any():
        reward = reward - np.where(ends, baseline[mdps.problem, None, None], shift[mdps.problem, None, None])
    terms = chance * reward
    expected = across(np.add, terms)
    if terms.min() < 0 < terms.max():
        expected[np.abs(expected) <= _CANCELLED * across(np.add, np.abs(terms))] = 0
    leak, unshifted = np.where(hub, 0, 1 - onward + onward * ending), (plain - shift)[mdps.problem, None]
    beyond_plain = (expected - unshifted) * (1 - onward) - unshifted * onward * ending
    pays = legal & np.where(onward < 1, beyond_plain > 1e-9 * np.abs(unshifted) * leak, expected > unshifted)
    expected = np.where(legal, expected, np.where(hub & (np.arange(leak.shape[1]) == 0), 0, -np.inf))
    return Problems(replace(mdps, leak=leak, reward=expected), baseline, pays, discount)


def policy_at(state: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`[N, A]` `weights` as probabilities, with a hub's one action filled in. A row of zeros stays so."""
    weights = weights.astype(float)
    weights[state == HUB] = np.arange(weights.shape[1]) == 0
    total = across(np.add, weights)[:, None]
    return np.divide(weights, total, out=np.zeros_like(weights), where=np.isfinite(total) & (total > 0))


def _moves(whole: MDP, discount: np.ndarray) -> SparseMDPs:
    """The transitions of MDPs whose tables are end to end, then any hubs. Rewards and leaks are left blank."""
    count, (total, actions, outcomes) = len(discount), whole.next_state.shape
    size = total // count
    problem, state = np.divmod(np.arange(total, dtype=np.int32), np.int32(size))
    moves = (whole.probability > 0) & ~whole.terminated.astype(bool) & (whole.next_state != state[:, None, None])
    if whole.legal is not None:
        moves &= whole.legal[..., None].astype(bool)
    entries = np.flatnonzero(moves)
    rows, start = entries // outcomes, whole.start.astype(float)
    owner, successor = rows // (size * actions), whole.next_state.ravel()[entries]
    weights, targets = whole.probability.ravel()[entries] * discount[owner], owner * size + successor
    if whole.restarts:
        starts = np.flatnonzero(start)
        targets = np.concatenate([np.where(successor == size, total + owner, targets), starts])
        rows, weights = np.append(rows, (total + problem[starts]) * actions), np.append(weights, start[starts])
        problem, state = np.append(problem, np.arange(count, dtype=np.int32)), np.append(state, np.full(count, HUB))
        start = np.append(start, np.zeros(count))
    blank = np.zeros((len(state), actions), bool)
    return SparseMDPs(
        matrix(weights, targets, bounds(rows, blank.size), len(state)), blank, blank, start, state, problem
    )


def _plain_reward(mdps: SparseMDPs, reward: np.ndarray, goes_on: np.ndarray) -> np.ndarray:
    """For each problem, the reward nearest to 0 of a step that goes on; 0 if there are both gains and costs."""
    rewards, firsts = np.where(goes_on, reward, np.nan).ravel(), mdps.firsts[:-1] * reward[0].size
    return np.nan_to_num(np.clip(0, np.fmin.reduceat(rewards, firsts), np.fmax.reduceat(rewards, firsts)))


@jax.jit
def _mdp(world: Env) -> MDP | None:
    return world.mdp()


def _host_device() -> Any:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        return jax.local_devices()[0]
