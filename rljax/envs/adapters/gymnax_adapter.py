"""gymnax's environments, and any object with the same methods."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rljax.base.errors import UsageError, optional_package, unknown
from rljax.protocol import Env, Outcome, Spec, time_limit_setting
from rljax.settings import MAX_COUNT, configure, count, declared, flag, number, setting
from rljax.spaces import Box, as_boxes, map_boxes

_LIMIT = "max_steps_in_episode"


class GymnaxEnv(Env):
    """Calls `step_env`, since gymnax's `step` resets by itself. Each kind has a subclass with its own settings."""

    defaults: ClassVar[Any]
    flags_its_limit: ClassVar[bool]
    """Whether `step_env` may call its time limit an end, as it did before gymnax 1.1."""

    world: Any = struct.field(pytree_node=False, default=None)
    given: Any = None
    """The arrays among a user's own parameters, by name."""

    @property
    def spec(self) -> Spec:
        fixed = [name for name, field in declared(self).items() if not field.metadata["pytree_node"]]
        kind: Any = type(self)
        return _spec(kind, self.world, tuple((name, getattr(self, name)) for name in fixed))

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        obs, state = self.world.reset_env(key, self._params(self.time_limit))
        return state, self._observed(obs)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        obs, after, reward, ended, _ = self.world.step_env(key, state, action, self._params(self.time_limit))
        if self.flags_its_limit:  # an end that a later limit would put off is only the time limit
            ended = self.world.step_env(key, state, action, self._params(MAX_COUNT))[3]
        return after, (self._observed(obs), jnp.reshape(reward, ()), jnp.reshape(ended, ()))

    def _params(self, limit: Any) -> Any:
        chosen = {name: getattr(self, name) for name in declared(self) if name != "time_limit"}
        return _replaced(self.defaults, chosen | (self.given or {}) | {_LIMIT: limit})

    def _observed(self, obs: Any) -> Any:
        return map_boxes(lambda box, part: jnp.reshape(part, box.shape).astype(box.dtype), self.spec.observation, obs)


def from_gymnax(source: Any, params: Any = None, **settings: Any) -> Env:
    """The gymnax environment with this ID, or a gymnax-style object. The numbers among its parameters are settings."""
    if isinstance(source, str) and params is None:
        return configure(_registered(source)(name=f"gymnax:{source}"), settings, "env.")
    world = _registered(source).world if isinstance(source, str) else source
    if not all(hasattr(type(world), name) for name in ("reset_env", "step_env")):
        raise UsageError(
            f"{type(world).__name__} must itself define reset_env and step_env, as gymnax's step hides the last "
            "observation; pass the environment that is inside a wrapper, or define the two"
        )
    params, name = world.default_params if params is None else params, type(world).__name__
    arrays = {key: value for key, value in _fields(params).items() if isinstance(value, np.ndarray | jax.Array)}
    env = _adapter(name, world, params, flags_its_limit=True)(name=name, world=world, given=arrays)
    return configure(env, settings, "env.")


@functools.cache
def _registered(name: str) -> type[GymnaxEnv]:
    gymnax = optional_package("gymnax")
    if name not in gymnax.registered_envs:
        raise unknown("gymnax environment", name, gymnax.registered_envs)
    try:
        world, defaults = gymnax.make(name)
    except OSError as error:
        raise UsageError(f"gymnax could not fetch the data of {name}: {error}") from None
    return _adapter(name, world, defaults, not hasattr(world, "is_truncated"), {"world": world})


def _adapter(name: str, world: Any, params: Any, flags_its_limit: bool, members: Any = ()) -> type[GymnaxEnv]:
    fields, actions = {}, _actions(world, params)
    for key, value in _fields(params).items():
        if key == _LIMIT:
            fields["time_limit"] = time_limit_setting(min(int(value), MAX_COUNT))
        elif isinstance(value, int | float) and not hasattr(GymnaxEnv, key):
            # A whole number may be a size, and a fraction a bound of the actions: those change the program.
            static = isinstance(value, int) or _actions(world, _replaced(params, {key: 2 * value})) != actions
            check = flag if isinstance(value, bool) else count(-MAX_COUNT) if isinstance(value, int) else number()
            fields[key] = setting(value, check, "as in gymnax", static=static)
    facts = {"defaults": params, "flags_its_limit": flags_its_limit, "__annotations__": dict.fromkeys(fields, Any)}
    return type(name, (GymnaxEnv,), {**fields, **facts, **dict(members)})


@functools.lru_cache(maxsize=256)
def _spec(kind: type[GymnaxEnv], world: Any, fixed: tuple[tuple[str, Any], ...]) -> Spec:
    params = _replaced(kind.defaults, dict(fixed))
    obs, actions = jax.eval_shape(lambda: world.reset_env(jax.random.key(0), params)[0]), _actions(world, params)
    space = world.observation_space(params) if hasattr(world, "observation_space") else None
    if hasattr(space, "n") and getattr(obs, "size", 0) == 1:
        return Spec(**actions, num_states=int(space.n), obs_dtype="int32")  # type: ignore[union-attr]
    if not hasattr(obs, "shape"):
        return Spec(**actions, obs=as_boxes(obs))
    if kind.__name__.endswith("MinAtar"):  # its pictures are flags, which take a quarter of the room in replay
        return Spec(**actions, obs_shape=obs.shape, obs_dtype="bool")
    bounds = [getattr(space, end, default) for end, default in (("low", -np.inf), ("high", np.inf))]
    fit = all(np.shape(bound) in ((), obs.shape) for bound in bounds)
    return Spec(**actions, obs=Box(*bounds * fit, shape=obs.shape))  # type: ignore[misc]


def _actions(world: Any, params: Any) -> dict[str, Any]:
    with jax.ensure_compile_time_eval():
        space = world.action_space(params)
    if hasattr(space, "n"):
        return {"num_actions": int(space.n)}
    if not hasattr(space, "low"):
        raise UsageError(f"{type(world).__name__} has actions of several parts; one Discrete or one Box is needed")
    return {"action": Box(space.low, space.high, space.shape)}


def _fields(params: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(params):
        return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    return params._asdict() if hasattr(params, "_asdict") else dict(params or {})


def _replaced(params: Any, changes: dict[str, Any]) -> Any:
    changes = {name: value for name, value in changes.items() if name in _fields(params)}
    if dataclasses.is_dataclass(params):
        return dataclasses.replace(params, **changes)  # type: ignore[type-var]
    return params._replace(**changes) if hasattr(params, "_replace") else params and {**params, **changes}
