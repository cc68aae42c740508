"""gymnax's discrete-action environments."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from rljax.base.errors import UsageError, optional_package, unknown
from rljax.protocol import Env, Outcome, Spec, time_limit_setting
from rljax.settings import MAX_COUNT, configure, number, setting


class GymnaxEnv(Env):
    """Calls `step_env`, since gymnax's `step` resets by itself. Each ID has a subclass with its own settings."""

    world: ClassVar[Any]
    defaults: ClassVar[Any]
    world_spec: ClassVar[Spec]

    @property
    def spec(self) -> Spec:
        return self.world_spec

    def reset(self, key: jax.Array) -> tuple[Any, jax.Array]:
        obs, state = self.world.reset_env(key, self._params())
        return state, self._observed(obs)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        obs, state, reward, terminated, _ = self.world.step_env(key, state, action, self._params())
        return state, (self._observed(obs), jnp.reshape(reward, ()), jnp.reshape(terminated, ()))

    def _params(self) -> Any:
        chosen = {name: getattr(self, name) for name in _real_parameters(self.defaults)}
        return self.defaults.replace(**chosen | {"max_steps_in_episode": self.time_limit})

    def _observed(self, obs: Any) -> jax.Array:
        return jnp.reshape(obs, self.spec.obs_shape).astype(self.spec.obs_dtype)


def from_gymnax(name: str, **settings: Any) -> Env:
    """The gymnax environment with this ID. Its real-valued parameters are settings."""
    return configure(_adapter(name)(name=f"gymnax:{name}"), settings, "env.")


@functools.cache
def _adapter(name: str) -> type[GymnaxEnv]:
    gymnax = optional_package("gymnax")
    if not hasattr(gymnax.environments.environment.Environment, "is_truncated"):
        raise UsageError("this gymnax cannot tell a time limit from an end; run: pip install 'gymnax>=1.1'")
    if name not in gymnax.registered_envs:
        raise unknown("gymnax environment", name, gymnax.registered_envs)
    try:
        world, defaults = gymnax.make(name)
    except OSError as error:
        raise UsageError(f"gymnax could not fetch the data of {name}: {error}") from None
    spaces = gymnax.environments.spaces
    actions, observations = world.action_space(defaults), world.observation_space(defaults)
    if not isinstance(actions, spaces.Discrete):
        raise UsageError(f"gymnax:{name} has continuous actions; choose an environment with discrete ones")
    if isinstance(observations, spaces.Discrete):
        spec = Spec(int(actions.n), int(observations.n), obs_dtype="int32")
    else:
        shape = jax.eval_shape(lambda: world.reset_env(jax.random.key(0), defaults)[0]).shape
        # MinAtar's pictures are flags, which take a quarter of the room in replay.
        spec = Spec(int(actions.n), obs_shape=shape, obs_dtype="bool" if name.endswith("MinAtar") else "float32")
    fields = {key: setting(getattr(defaults, key), number(), "as in gymnax") for key in _real_parameters(defaults)}
    fields["time_limit"] = time_limit_setting(min(int(defaults.max_steps_in_episode), MAX_COUNT))
    members = {**fields, "__annotations__": dict.fromkeys(fields, float)}
    return type(name, (GymnaxEnv,), {**members, "world": world, "defaults": defaults, "world_spec": spec})


def _real_parameters(params: Any) -> list[str]:
    leaves = [field.name for field in dataclasses.fields(params) if field.metadata.get("pytree_node", True)]
    return [name for name in leaves if isinstance(getattr(params, name), float) and name != "max_steps_in_episode"]
