"""From worlds and their tables to the problems that the host solves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from rljax.base.errors import UsageError
from rljax.mdp import MDP
from rljax.planning.sparse import CANCELLED, HUB, SparseMDPs, across, bounds, matrix
from rljax.protocol import Env

_MOST_AT_ONCE, _BYTES_AT_ONCE = 32, 2**20


class Problems(NamedTuple):
    mdps: SparseMDPs
    baseline: np.ndarray
    """For each problem, what has been taken off all its values: the worth of an endless episode of plain steps.

    Far from a goal, values differ from it by less than its rounding.
    """
    pays: np.ndarray
    """`[N, A]` flags of the actions that beat a plain step."""
    discount: np.ndarray


def tables_of(worlds: Sequence[Any]) -> MDP:
    """The tables of MDPs or finite worlds of one shape, made in float64, as NumPy arrays with a leading axis.

    Where JAX is confined to a TPU, which has no float64, tables that must be computed are made in float32.
    """
    first = worlds[0]
    if isinstance(first, MDP):
        return _stacked(worlds)
    # Each call takes the same number, so that one program serves.
    size = max(1, min(_MOST_AT_ONCE, _BYTES_AT_ONCE // sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(first))))
    filled = [world.replace(name="") if world.name else world for world in worlds]
    filled += filled[-1:] * (-len(worlds) % size)
    batches, device = [filled[i : i + size] for i in range(0, len(filled), size)], _host_device()
    with jax.enable_x64(device.platform != "tpu"), jax.default_device(device):
        if _mdps.trace(_stacked(batches[0])).jaxpr.eqns:
            parts = [jax.device_get(_mdps(_stacked(batch))) for batch in batches]
        else:  # tables that a world only has to hand over need no device
            parts = [_stacked([world.mdp() for world in worlds])]
    if parts[0] is None:
        raise UsageError(f"{first.name or type(first).__name__} is not a finite MDP, so it has no exact solution")
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(worlds)], *parts)


def pose(tables: MDP, discounts: Sequence[float], reachable_only: bool = False) -> Problems:
    """Problems from what `tables_of` gives."""
    whole = jax.tree.map(lambda table: table.reshape(-1, *table.shape[2:]), tables)
    discount = np.asarray(discounts, float)
    mdps = _moves(whole, discount)
    mdps = mdps.only(mdps.reached() if reachable_only else np.argsort(mdps.problem, kind="stable"))

    rows, hub = mdps.problem * tables.num_states + mdps.state.clip(0), mdps.state == HUB
    chance, reward = (part.take(rows, axis=0).astype(float, copy=False) for part in (whole.probability, whole.reward))
    ends = whole.terminated.take(rows, axis=0).astype(bool, copy=False)
    legal = np.ones(chance.shape[:2], bool) if whole.legal is None else whole.legal[rows].astype(bool)
    legal[hub] = False
    goes_on = (chance > 0) & ~ends
    goes_on[~legal] = False
    plain = _plain_reward(mdps, reward, goes_on)
    # Where the horizon is longer than any path, a baseline would only cost digits.
    shift = np.where(np.diff(mdps.firsts) * (1 - discount) >= 1, plain, 0)
    baseline = np.divide(shift, 1 - discount, out=np.zeros_like(shift), where=discount < 1)

    def on(by_problem: np.ndarray) -> np.ndarray:
        return by_problem[mdps.problem, None]

    ending = across(np.add, chance * ends)
    leak = on(1 - discount) + on(discount) * ending
    expected = _expected(
        chance, reward - np.where(ends, on(baseline)[..., None], on(shift)[..., None]) if shift.any() else reward
    )
    pays = expected > 0
    if (plain != shift).any():
        # What plain steps would earn in the time that the action leaks; at discount 1, just one of them.
        usual = on(plain - shift) * np.divide(leak, on(1 - discount), out=np.ones_like(leak), where=on(discount < 1))
        pays = expected > usual + 1e-9 * np.abs(usual)
    expected[~legal], leak[hub], expected[hub, 0] = -np.inf, 0, 0
    return Problems(replace(mdps, leak=leak, reward=expected), baseline, pays & legal, discount)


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


def _expected(chance: np.ndarray, reward: np.ndarray) -> np.ndarray:
    """Exactly 0 where gains and costs cancel to within rounding."""
    terms = chance * reward
    expected = across(np.add, terms)
    if terms.min() < 0 < terms.max():
        expected[np.abs(expected) <= CANCELLED * across(np.add, np.abs(terms))] = 0
    return expected


def _plain_reward(mdps: SparseMDPs, reward: np.ndarray, goes_on: np.ndarray) -> np.ndarray:
    """For each problem, the reward nearest to 0 of a step that goes on; 0 if there are both gains and costs."""
    if not (goes_on & (reward != 0)).any():
        return np.zeros(len(mdps.firsts) - 1)
    rewards, firsts = np.where(goes_on, reward, np.nan).ravel(), mdps.firsts[:-1] * reward[0].size
    return np.nan_to_num(np.clip(0, np.fmin.reduceat(rewards, firsts), np.fmax.reduceat(rewards, firsts)))


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)


@jax.jit
def _mdps(worlds: Env) -> MDP | None:
    return jax.vmap(lambda world: world.mdp())(worlds)


def _host_device() -> Any:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        return jax.local_devices()[0]
