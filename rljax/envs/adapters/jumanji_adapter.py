"""Jumanji's tasks in which one action is chosen from a list."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from rljax.base.errors import UsageError, optional_package, unknown
from rljax.protocol import Env, Outcome, Spec
from rljax.settings import MAX_COUNT, configure
from rljax.spaces import MASK, as_boxes


class JumanjiEnv(Env):
    """An observation is a dict of the task's own fields, `action_mask` among them."""

    resets_slowly = True

    task: str = struct.field(pytree_node=False, default="")

    @property
    def spec(self) -> Spec:
        return _spec(self.task)

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        state, step = _made(self.task)[0].reset(jax.random.bits(key, (2,), jnp.uint32))
        return state, _as_dict(step.observation)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        state, step = _made(self.task)[0].step(state, action)
        return state, (_as_dict(step.observation), step.reward, step.last())


def _as_dict(obs: Any) -> Any:
    fields = obs._asdict() if hasattr(obs, "_asdict") else obs
    if not hasattr(fields, "items"):
        return jnp.asarray(obs)
    return {name: jnp.asarray(part, bool) if name == MASK else _as_dict(part) for name, part in fields.items()}


@functools.cache
def _made(task: str) -> tuple[Any, int | None]:
    """The task without its time limit, which Jumanji reports as a termination; and that limit."""
    with jax.ensure_compile_time_eval():
        world = optional_package("jumanji").make(task)
    limit = getattr(world, "time_limit", None)
    if limit is not None:
        world.time_limit = MAX_COUNT
    return world, limit


@functools.cache
def _spec(task: str) -> Spec:
    obs = jax.eval_shape(lambda: JumanjiEnv(task=task).reset(jax.random.key(0))[1])
    return Spec(int(_made(task)[0].action_spec.num_values), obs=as_boxes(obs))


def from_jumanji(name: str, **settings: Any) -> Env:
    """The Jumanji environment with this ID."""
    jumanji = optional_package("jumanji")
    if name not in (known := jumanji.registered_environments()):
        raise unknown("Jumanji environment", name, known)
    try:
        world, limit = _made(name)
    except OSError as error:
        raise UsageError(f"Jumanji could not fetch the data of {name}: {error}") from None
    if not isinstance(world.action_spec, jumanji.specs.DiscreteArray):
        raise UsageError(f"jumanji:{name} takes several numbers as an action; choose a task that takes one")
    return configure(JumanjiEnv(name=f"jumanji:{name}", task=name), {"time_limit": limit, **settings}, "env.")
