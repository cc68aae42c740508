"""One trained agent, ready to act."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from rljax import agents
from rljax.base.errors import UsageError
from rljax.base.trees import from_named_arrays, named_arrays
from rljax.protocol import Agent, Spec
from rljax.run.rollout import played_policy
from rljax.settings import configure


class TrainedAgent:
    """An agent's settings and what it learned. The fields of `state`, such as `q`, `v` or `params`, are attributes."""

    def __init__(self, agent: Agent, state: Any, spec: Spec) -> None:
        self.agent, self.state, self.spec = agent, state, spec
        self._calls = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("state"), name)

    def act(self, obs: Any, key: jax.Array | None = None) -> Any:
        """The greedy action for one observation, or an array of them for a batch. `key` breaks ties."""
        self._calls += 1
        batch, single = self._batch(obs)
        actions = np.asarray(_act(self.agent, self.state, batch, self._calls, key))
        return int(actions[0]) if single else actions

    __call__ = act

    def values(self, obs: Any = None) -> np.ndarray:
        """What it has learned about an observation or a batch; by default, about every state."""
        batch, single = self._batch(np.arange(self.spec.num_states or 0) if obs is None else obs)
        values = np.asarray(_values(self.agent, self.state, batch))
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
        return lambda key, obs: self.agent.exploit(key, self.state, obs)

    def _batch(self, obs: Any) -> tuple[np.ndarray, bool]:
        obs, shape, states = np.asarray(obs), self.spec.obs_shape, self.spec.num_states
        if shape not in (obs.shape, obs.shape[1:]):
            raise UsageError(f"an observation must have shape {shape}, or a batch axis and then that, not {obs.shape}")
        if states is not None and not ((obs >= 0) & (obs < states) & (obs % 1 == 0)).all():
            raise UsageError(f"an observation must be a state from 0 to {states - 1}")
        return obs.reshape(-1, *shape).astype(self.spec.obs_dtype), obs.shape == shape


_played = jax.jit(played_policy, static_argnums=(2, 3))


@jax.jit
def _act(agent: Agent, state: Any, batch: jax.Array, call: int, key: jax.Array | None) -> jax.Array:
    keys = jax.random.split(jax.random.key(call) if key is None else key, len(batch))
    return jax.vmap(agent.exploit, (0, None, 0))(keys, state, batch)


@jax.jit
def _values(agent: Agent, state: Any, batch: jax.Array) -> jax.Array:
    return jax.vmap(agent.values, (None, 0))(state, batch)


def described_agent(description: Mapping[str, Any], like: Agent | None) -> Agent:
    """The agent that a stored description stands for. Code is never stored, so a user's own comes from `like`."""
    if like is not None:
        return configure(like, description["settings"])
    if description["name"] not in agents.BUILT_IN or "network" in description["custom"]:
        raise UsageError("this agent has code of your own, which is not stored; pass it: result.agent(i, like=agent)")
    return agents.make(description["name"], **description["settings"])


def rebuilt(agent: Agent, stored_spec: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> TrainedAgent:
    """The trained agent whose state is in `arrays`, without the states that padded its batch."""
    fields = {name: _tuples(value) for name, value in stored_spec.items()}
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
