"""One trained agent, ready to act."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from rljax import agents, spaces
from rljax.base.errors import UsageError
from rljax.base.trees import from_named_arrays, named_arrays
from rljax.protocol import Agent, Spec
from rljax.run.rollout import played_policy
from rljax.settings import configure


class TrainedAgent:
    """An agent's settings and what it learned. The fields of `state`, such as `q`, `v` or `params`, are attributes."""

    def __init__(self, agent: Agent, state: Any, spec: Spec) -> None:
        self.agent, self.state, self.spec = agent, state, spec
        self._calls, self._carries = 0, None

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("state"), name)

    def act(self, obs: Any, key: jax.Array | None = None) -> Any:
        """The final policy's action for one observation, or an array of them for a batch. `key` breaks ties.

        A recurrent agent remembers the calls since `reset`, for each place in the batch.
        """
        self._calls += 1
        batch, single = self._batch(obs)
        actions, self._carries = _act(self.agent, self.state, self._memories(batch), batch, self._calls, key)
        actions = np.asarray(actions)
        return actions if not single else actions[0] if self.spec.action else int(actions[0])

    __call__ = act

    def as_start(self) -> Agent:
        """Its agent, set to begin each run with what this one has learned. `sweep` takes a trained agent as this."""
        return self.agent.replace(head_start=named_arrays(self.state))

    def reset(self) -> None:
        """Have a recurrent agent forget, as it must at the start of each episode."""
        self._carries = None

    def values(self, obs: Any = None) -> np.ndarray:
        """What it has learned about an observation or a batch; by default, about every state."""
        batch, single = self._batch(np.arange(self.spec.num_states or 0) if obs is None else obs)
        values = np.asarray(_values(self.agent, self.state, self._memories(batch), batch))
        return values[0] if single else values

    def final_policy(self) -> np.ndarray:
        """The `[S, A]` probabilities of what it does in each state."""
        if self.spec.num_states is None:
            raise UsageError("this world has no numbered states; call act or values with an observation")
        weights = np.asarray(_played(self.agent, self.state, self.spec.num_states, self.spec.num_actions), float)
        return weights / np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)

    @property
    def policy(self) -> Callable[[jax.Array, Any], jax.Array]:
        """`policy(key, obs)`, a pure function for JAX code."""
        if jax.tree.leaves(self.agent.initial_carry(self.spec)):
            raise UsageError("a recurrent agent needs its memory: call .agent.play(key, .state, carry, obs)")
        return lambda key, obs: self.agent.exploit(key, self.state, obs)

    def _memories(self, batch: Any) -> Any:
        size = len(jax.tree.leaves(batch)[0])
        if self._carries is None:
            return jax.tree.map(lambda leaf: np.stack([leaf] * size), self.agent.initial_carry(self.spec))
        if any(len(leaf) != size for leaf in jax.tree.leaves(self._carries)):
            raise UsageError("this agent remembers a batch of another size; call reset() first")
        return self._carries

    def _batch(self, obs: Any) -> tuple[Any, bool]:
        space, states = self.spec.observation, self.spec.num_states
        structure, boxes = jax.tree.structure(spaces.zeros(space)), spaces.boxes(space)
        parts = spaces.parts_of(space, obs)
        leading = {part.shape[: max(0, part.ndim - len(box.shape))] for part, box in zip(parts, boxes, strict=True)}
        for part, box in zip(parts, boxes, strict=True):
            if box.shape not in (part.shape, part.shape[1:]):
                wanted = f"{box.shape}, or a batch axis and then that"
                raise UsageError(f"an observation must have shape {wanted}, not {part.shape}")
        if len(leading) > 1:
            raise UsageError("all the arrays of an observation need the same batch axis, or none")
        if states is not None and not ((parts[0] >= 0) & (parts[0] < states) & (parts[0] % 1 == 0)).all():
            raise UsageError(f"an observation must be a state from 0 to {states - 1}")
        batch = [part.reshape(-1, *box.shape).astype(box.dtype) for part, box in zip(parts, boxes, strict=True)]
        return jax.tree.unflatten(structure, batch), parts[0].shape == boxes[0].shape


_played = jax.jit(played_policy, static_argnums=(2, 3))


@jax.jit
def _act(agent: Agent, state: Any, carries: Any, batch: Any, call: int, key: jax.Array | None) -> tuple[Any, Any]:
    keys = jax.random.split(jax.random.key(call) if key is None else key, len(jax.tree.leaves(batch)[0]))
    return jax.vmap(agent.play, (0, None, 0, 0))(keys, state, carries, batch)


@jax.jit
def _values(agent: Agent, state: Any, carries: Any, batch: Any) -> jax.Array:
    return jax.vmap(agent.values_given, (None, 0, 0))(state, carries, batch)


def described_agent(description: Mapping[str, Any], like: Agent | None) -> Agent:
    """The agent that a stored description stands for. Code is never stored, so a user's own comes from `like`."""
    if like is not None:
        return configure(like, description["settings"])
    if description["name"] not in agents.BUILT_IN or "network" in description["custom"]:
        raise UsageError(
            "this agent has code of your own, which is not stored; pass it: "
            "result.agent(i, like=agent), or --agent file.py:Name@FOLDER:RUN"
        )
    return agents.make(description["name"], **description["settings"])


def rebuilt(agent: Agent, stored_spec: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> TrainedAgent:
    """The trained agent whose state is in `arrays`, without the states that padded its batch."""
    fields = {
        name: (spaces.from_json if name in ("obs", "action") else _tuples)(part) for name, part in stored_spec.items()
    }
    fields["legal"] = fields["legal"] and np.ones((fields["num_states"], fields["num_actions"]), bool)
    spec = Spec(**fields)
    # An earlier release kept only what a parent class's `learned` keeps.
    whole = jax.eval_shape(lambda: agent.init(jax.random.key(0), spec))
    templates = (jax.eval_shape(keep, whole) for keep in (agent.kept, agent.learned))
    template = next((each for each in templates if jax.eval_shape(named_arrays, each).keys() == arrays.keys()), None)
    if template is None:
        raise UsageError("the stored state does not fit that agent; pass the kind of agent that was trained")
    shapes = jax.eval_shape(named_arrays, template)
    cut = {
        name: array[tuple(map(slice, shapes[name].shape))]
        if agent.tabular and array.ndim == shapes[name].ndim
        else array
        for name, array in arrays.items()
    }
    return TrainedAgent(agent, from_named_arrays(template, jax.tree.map(np.array, cut)), spec.replace(legal=None))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
