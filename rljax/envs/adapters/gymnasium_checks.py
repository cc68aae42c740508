"""Whether a Gymnasium environment does what its table says, found by playing a copy of it."""

import copy
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rljax.mdp import MDP

_STEPS, _RESETS, _LONGEST_EPISODE, _TRIES = 20_000, 1000, 1000, 4
_BEYOND_CHANCE = 1e-10


def disagreement(core: Any, mdp: MDP) -> str | None:
    """How the `step` or `reset` of an unwrapped environment departs from `mdp`, if it is seen to."""
    if all(getattr(method, "__module__", "").startswith("gymnasium.") for method in (core.step, core.reset)):
        return None
    played = copy.deepcopy(core)
    played.render_mode = None
    played.reset(seed=0)
    states = mdp.state_names or range(mdp.num_states)
    starts = Counter(played.reset()[0] for _ in range(_RESETS))
    if fault := _departure(starts, dict(zip(states, mdp.start, strict=True))):
        return f"reset gives state {fault}"
    seen: dict[Any, Counter[Any]] = defaultdict(Counter)
    for state, action, (successor, reward, terminated, truncated, _) in _steps(played):
        if truncated:
            return "step cuts episodes short by itself"
        seen[state, action][_outcome(successor, reward, terminated)] += 1
    for (state, action), counts in seen.items():
        listed: dict[Any, float] = defaultdict(float)
        for probability, *outcome in core.P[state][action]:
            listed[_outcome(*outcome)] += probability
        if fault := _departure(counts, listed):
            return f"step, for action {action} in state {state}, gives (next state, reward, terminated) = {fault}"
    return None


def _steps(played: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Random episodes. Gymnasium's own tables keep the state in `s`, so there every state is tried as well."""
    generator, rows = np.random.default_rng(0), played.P if isinstance(played.P, Mapping) else dict(enumerate(played.P))
    actions = {state: list(row if isinstance(row, Mapping) else range(len(row))) for state, row in rows.items()}
    state, length = None, 0
    for draw in generator.random(_STEPS):
        state = played.reset()[0] if length == 0 else state
        if not actions.get(state):
            length = 0
            continue
        action = actions[state][int(draw * len(actions[state]))]
        yield state, action, (result := played.step(action))
        state, length = result[0], 0 if result[2] else (length + 1) % _LONGEST_EPISODE
    if any(kind.__module__.startswith("gymnasium.envs.toy_text") for kind in type(played).__mro__):
        entered = {to for state in rows for a in actions[state] for _, to, _, ends in rows[state][a] if not ends}
        for state in entered:
            for action, _ in itertools.product(actions[state], range(_TRIES)):
                played.reset()
                played.s = state
                yield state, action, played.step(action)


def _outcome(successor: Any, reward: Any, terminated: Any) -> tuple[Any, float, bool]:
    """In a form that can be compared, and whatever the precision of the reward."""
    successor = successor.item() if isinstance(successor, np.generic) else successor
    return successor, float(f"{np.float32(reward):.5g}"), bool(terminated)


def _departure(counts: Counter[Any], probabilities: Mapping[Any, float]) -> str | None:
    """An outcome that came up far more often than its probability allows."""
    from scipy.special import bdtrc  # slow to import

    for outcome, count in counts.items():
        probability = min(probabilities.get(outcome, 0.0), 1.0)
        if bdtrc(count - 1, counts.total(), probability) < _BEYOND_CHANCE:
            return f"{outcome} {count} times in {counts.total()}, where the table has probability {probability:.3g}"
    return None
