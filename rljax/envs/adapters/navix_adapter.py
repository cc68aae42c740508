"""navix's MiniGrid tasks."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from rljax.base.errors import optional_package, unknown
from rljax.protocol import Env, Outcome, Spec, time_limit_setting
from rljax.settings import configure, flag, setting

_KINDS = (11, 6, 4)  # how many objects, colours and states (a door's, or the player's direction) a cell can have


class NavixEnv(Env):
    """Each cell's object, colour and state are one-hot flags. It calls `_step`, since navix's `step` resets."""

    resets_slowly = True

    task: str = struct.field(pytree_node=False, default="")
    time_limit: int = time_limit_setting(100)
    first_person: bool = setting(False, flag, "whether it sees only the cells ahead", static=True)

    @property
    def spec(self) -> Spec:
        *cells, _ = self._world.observation_space.shape
        return Spec(len(self._world.action_set), obs_shape=(*cells, sum(_KINDS)), obs_dtype="bool")

    def reset(self, key: jax.Array) -> tuple[Any, jax.Array]:
        return _kept(self._world.reset(jax.random.bits(key, (2,), jnp.uint32)))

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        step = self._world._step(state, action)
        state, obs = _kept(step)
        return state, (obs, step.reward, step.is_termination())

    @property
    def _world(self) -> Any:
        return _made(self.task, self.first_person)


def _kept(step: Any) -> tuple[Any, jax.Array]:
    """The state, without its picture and its cache for drawing, and the observation."""
    layers = [step.observation[..., [layer]] == jnp.arange(kinds) for layer, kinds in enumerate(_KINDS)]
    return step.replace(observation=None, info={}, state=step.state.replace(cache=None)), jnp.concatenate(layers, -1)


@functools.cache
def _made(task: str, first_person: bool) -> Any:
    navix = optional_package("navix")
    view = navix.observations.symbolic_first_person if first_person else navix.observations.symbolic
    with jax.ensure_compile_time_eval():
        return navix.make(task, observation_fn=view)


def from_navix(name: str, **settings: Any) -> Env:
    """The navix environment with this ID."""
    if name not in (known := optional_package("navix").registry()):
        raise unknown("navix environment", name, known)
    return configure(NavixEnv(name=f"navix:{name}", task=name), settings, "env.")
