"""Transition matrices, dense or sparse, and their rewards, as `[S, A, K]` tables."""

from typing import Any

import numpy as np

from rljax.base.errors import UsageError
from rljax.mdp.checks import fitted, numbers
from rljax.mdp.names import Names, checked_names, shown, terminal_flags
from rljax.mdp.padding import padded


def read_arrays(
    transitions: Any, rewards: Any, terminal: Any, legal: Any, by_action: bool, state_names: Any
) -> dict[str, Any]:
    """The arguments of `MDP.from_successors`."""
    sparse = _has_sparse(transitions)
    by_action, matrices = by_action or sparse, _sparse("transitions", transitions) if sparse else []
    joint = np.empty(()) if sparse else _dense(transitions, by_action)
    shape = (matrices[0].shape[0], len(matrices)) if sparse else (joint.shape[0], joint.shape[1])
    names = checked_names("state_names", state_names, shape[0])
    ends = terminal_flags(terminal, names, shape[0])
    column, probability = _sparse_outcomes(matrices, ends, names) if sparse else _dense_outcomes(joint, ends)
    next_state, idle = column % shape[0], ~probability.any(axis=(1, 2))
    if joint.ndim == 4:
        reward = fitted("rewards", rewards, joint.shape[2:3], forbids=True)[column // shape[0]]
    elif _has_sparse(rewards):
        reward = _sparse_rewards(_sparse("rewards", rewards), next_state)
    else:
        rewards = numbers("rewards", rewards.toarray() if _is_sparse(rewards) else rewards, forbids=True)
        reward = np.take_along_axis(_by_outcome(rewards, shape, by_action), next_state, axis=2)
        _check_paid(rewards, ends | idle, names)
    allowed = fitted("legal", True if legal is None else legal, shape) != 0
    return {
        "next_state": next_state,
        "probability": probability,
        "reward": np.where(ends[:, None, None], 0, reward),
        "terminated": ends[next_state],
        "legal": (allowed & ~idle[:, None]) | ends[:, None],
        "state_names": names,
    }


def _dense(transitions: Any, by_action: bool) -> np.ndarray:
    if _is_sparse(transitions):
        raise UsageError("transitions must be a list of sparse [S, S] matrices, one for each action; put it in a list")
    given = numbers("transitions", _unboxed(transitions))
    is_by_action = given.ndim == 3 and given.shape[1] == given.shape[2] and given.size > 0
    if by_action and not is_by_action:
        raise UsageError(f"with by_action, transitions must have shape [A, S, S], not {given.shape}")
    joint = given.swapaxes(0, 1) if by_action else given
    if joint.ndim not in (3, 4) or joint.shape[0] != joint.shape[-1] or joint.size == 0:
        mend = "; for [A, S, S], pass by_action=True" * is_by_action
        raise UsageError(f"transitions must have shape [S, A, S] or [S, A, R, S], not {joint.shape}{mend}")
    return joint


def _dense_outcomes(joint: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that are not zero, and their probabilities. The `ends` stay put."""
    flat = joint.reshape(*joint.shape[:2], -1)
    flat = np.where(ends[:, None, None], np.arange(flat.shape[2]) == np.arange(len(flat))[:, None, None], flat)
    kept = np.argsort(flat == 0, axis=2, kind="stable")[..., : max(1, (flat != 0).sum(axis=2).max())]
    return kept, np.take_along_axis(flat, kept, axis=2)


def _sparse_outcomes(matrices: list[Any], ends: np.ndarray, names: Names) -> list[np.ndarray]:
    """As `_dense_outcomes`."""
    parts, stays = [], np.flatnonzero(ends)
    for action, matrix in enumerate(matrices):
        entries = matrix.tocoo()
        kept = (entries.data != 0) & ~ends[entries.row]
        pairs = np.append(entries.row[kept], stays) * len(matrices) + action
        parts.append((pairs, np.append(entries.col[kept], stays), np.append(entries.data[kept], np.ones(len(stays)))))
    pairs, *columns = map(np.concatenate, zip(*parts, strict=True))
    return padded(pairs, columns, (len(ends), len(matrices)), names)


def _by_outcome(rewards: np.ndarray, shape: tuple[int, int], by_action: bool) -> np.ndarray:
    """An `[S, A, S]` view of rewards in any of their layouts."""
    states, actions = shape
    layouts = [(states,), shape, (actions, states, states) if by_action else (*shape, states), (1, 1, states)]
    if rewards.shape not in layouts:
        raise UsageError(f"rewards must have shape {' or '.join(map(str, layouts[:3]))}, not {rewards.shape}")
    view = rewards.swapaxes(0, 1) if by_action and rewards.ndim == 3 else rewards
    return np.broadcast_to(view.reshape(view.shape + (1,) * (3 - view.ndim)), (*shape, states))


def _sparse_rewards(matrices: list[Any], next_state: np.ndarray) -> np.ndarray:
    states, actions, outcomes = next_state.shape
    if (len(matrices), matrices[0].shape[0]) != (actions, states):
        raise UsageError(f"sparse rewards must be {actions} matrices of shape {(states, states)}, one for each action")
    rows = np.repeat(np.arange(states), outcomes)
    found = [matrix[rows, next_state[:, action].ravel()] for action, matrix in enumerate(matrices)]
    return np.reshape(found, (actions, states, outcomes)).swapaxes(0, 1)


def _check_paid(rewards: np.ndarray, ends: np.ndarray, names: Names) -> None:
    """A state pays when it is left, and an end never is. Books differ on when an end's own reward comes."""
    if (
        rewards.ndim == 1
        and (unpaid := ends & (rewards != 0) & np.isfinite(rewards)).any()
        and (rewards != rewards[0]).any()
    ):
        raise UsageError(
            f"state {shown(names, int(unpaid.argmax()))} ends the episode, so it is never left and its reward is never "
            "paid; to pay rewards on entering a state, pass rewards[None, None, :], or else lead it to a further end"
        )


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "tocoo")


def _unboxed(value: Any) -> Any:
    """Toolboxes also hold their matrices in an array of objects."""
    return list(value) if isinstance(value, np.ndarray) and value.dtype == object else value


def _has_sparse(value: Any) -> bool:
    return isinstance(_unboxed(value), list | tuple) and any(map(_is_sparse, value))


def _sparse(name: str, given: Any) -> list[Any]:
    from scipy.sparse import csr_array  # slow to import

    matrices = [csr_array(matrix if _is_sparse(matrix) else numbers(name, matrix), dtype=float) for matrix in given]
    if {matrix.shape for matrix in matrices} != {(matrices[0].shape[0] or 1,) * 2}:
        shapes = ", ".join(dict.fromkeys(str(matrix.shape) for matrix in matrices))
        raise UsageError(f"{name} must be [S, S] matrices of one size, not {shapes}")
    return matrices
