"""Learning from recorded episodes, with no environment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rljax.agents.tabular.on_policy import OnPolicy
from rljax.base.errors import UsageError
from rljax.base.transition import Transition
from rljax.protocol import Agent, Spec
from rljax.run.loop import first_state
from rljax.settings import configure


class Episode(NamedTuple):
    """T steps: T + 1 `states`, T `actions` and T `rewards`.

    One that was cut short has `terminated=False`; for SARSA it also needs the action chosen in its last state.
    """

    states: Any
    actions: Any
    rewards: Any
    terminated: bool = True


def learn(agent: Agent, spec: Spec, episodes: Sequence[Episode], state: Any = None) -> Any:
    """The state of a tabular `agent` after it has seen `episodes` in order, from `state` or from the start."""
    agent = configure(agent, {})
    if not agent.tabular or spec.num_states is None:
        raise UsageError("recorded episodes need a tabular agent, and a spec with num_states")
    if state is not None and agent.initial_counts(spec) is not None:
        raise UsageError("a state does not hold the visit counts; give all the episodes in one call")
    if len(episodes) == 0:
        raise UsageError("there are no episodes to learn from")
    agent.check(spec)
    steps = [
        _steps(Episode(*episode), number, spec, isinstance(agent, OnPolicy)) for number, episode in enumerate(episodes)
    ]
    return _replay(agent, spec, state, *jax.tree.map(lambda *parts: np.concatenate(parts), *steps))


@jax.jit
def _replay(agent: Agent, spec: Spec, state: Any, transitions: Transition, next_actions: jax.Array) -> Any:
    key = jax.random.key(0)

    def update(so_far: tuple[Any, Any], seen: tuple[Transition, jax.Array, jax.Array]) -> tuple[Any, None]:
        (state, counts), (t, next_action, step) = so_far, seen
        chosen = {"next_action": next_action} if isinstance(agent, OnPolicy) else {}
        own_key, counts = jax.random.fold_in(key, step), agent.counted(counts, t)
        return (agent.seeing(counts, t.next_obs, t, own_key).update(own_key, state, t, step, **chosen)[0], counts), None

    first = first_state(key, spec, agent) if state is None else state, agent.initial_counts(spec)
    return lax.scan(update, first, (transitions, next_actions, jnp.arange(len(next_actions))))[0][0]


def _steps(episode: Episode, number: int, spec: Spec, on_policy: bool) -> tuple[Transition, np.ndarray]:
    states, actions, rewards = (np.asarray(part, float).ravel() for part in episode[:3])
    length = len(rewards)
    allowed = (length + 1,) if on_policy and not episode.terminated else (length, length + 1)
    if length == 0 or len(states) != length + 1 or len(actions) not in allowed:
        found = f"{len(states)} states and {len(actions)} actions for {length} rewards"
        raise UsageError(
            f"episode {number} has {found}; it needs a reward, {length + 1} states and {allowed[0]} actions"
        )
    for kind, values, limit in (("states", states, spec.num_states or 0), ("actions", actions, spec.num_actions)):
        if not ((values >= 0) & (values < limit) & (values == np.floor(values))).all():
            raise UsageError(f"the {kind} of episode {number} must be whole numbers from 0 to {limit - 1}")
    if not np.isfinite(rewards).all():
        raise UsageError(f"the rewards of episode {number} must be finite")
    states, actions = states.astype(np.int32), np.concatenate([actions, [0]]).astype(np.int32)
    if spec.legal is not None and not np.asarray(spec.legal)[states[:-1], actions[:length]].all():
        raise UsageError(f"episode {number} takes an action that its state does not have")
    last = np.arange(length) == length - 1
    ends = last & bool(episode.terminated), last & (not episode.terminated)
    return Transition(states[:-1], actions[:length], np.float32(rewards), states[1:], *ends), actions[1 : length + 1]
