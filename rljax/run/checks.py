"""Checks of what an agent or a world gives the loop. Shapes are checked as it is traced, and values as it runs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rljax.base.errors import UsageError
from rljax.base.trees import from_named_arrays, is_key, named_arrays
from rljax.policies import NO_PROBABILITIES
from rljax.protocol import Agent, Env, Spec, Weighted
from rljax.spaces import MASK, Box, map_boxes, mask_of, zeros
from rljax.tables import entry

_NOT_WHOLE, _NOT_LEGAL = np.uint32(2**31), np.uint32(2**31 + 1)


class Highest(NamedTuple):
    """The highest state number and action of a run so far. They are unsigned, so one below zero is higher than any."""

    state: jax.Array
    action: jax.Array

    def beside(self, other: "Highest") -> "Highest":
        return Highest(jnp.maximum(self.state, other.state.max()), jnp.maximum(self.action, other.action.max()))

    def is_wrong(self, spec: Spec) -> Any:
        return (self.state >= (spec.num_states or 1)) | (self.action >= (spec.num_actions or 1))

    def is_only_illegal(self, spec: Spec) -> Any:
        return (self.state < (spec.num_states or 1)) & (self.action == _NOT_LEGAL)

    def error(self, spec: Spec, env: str, agent: str) -> UsageError:
        """For one run that `is_wrong`, on the host."""
        if self.state >= (spec.num_states or 1):
            allowed = f"whole numbers from 0 to {(spec.num_states or 1) - 1}"
            return UsageError(f"{env} gave {_described('observation', self.state)}; by its spec they are {allowed}")
        if self.action == NO_PROBABILITIES:
            return UsageError(
                f"the exploration rule of {agent} must give probabilities of at least 0 that add up to 1, with some on "
                "an action that the state has"
            )
        if self.action == _NOT_LEGAL:
            return UsageError(f"{agent} took an action that its state lacks in {env}; keep to spec.allowed(obs)")
        allowed = f"whole numbers from 0 to {spec.num_actions - 1}"
        return UsageError(f"{agent} took {_described('action', self.action)}; in {env} they are {allowed}")


def _described(what: str, number: Any) -> str:
    return (
        f"an {what} that is not a whole number"
        if number == _NOT_WHOLE
        else f"the {what} {np.uint32(number).view(np.int32)}"
    )


def noted_state(spec: Spec, obs: Any) -> jax.Array:
    """An observation as `Highest` holds it."""
    return jnp.uint32(0) if spec.num_states is None else _noted(obs)


def noted_action(spec: Spec, obs: Any, action: Any) -> jax.Array:
    if spec.action:
        return jnp.uint32(0)
    noted, allowed = _noted(action), spec.allowed(obs)
    return (
        noted if allowed is None else jnp.where(entry(allowed, noted) | (noted >= spec.num_actions), noted, _NOT_LEGAL)
    )


def action_of(agent: Agent, spec: Spec, given: Any) -> jax.Array:
    """As the world takes it: a whole number, or an array within its bounds."""
    if not spec.action:
        return jnp.asarray(one_number(agent, "an action", given)).astype(jnp.int32)
    if jnp.shape(given) != spec.action.shape:
        raise UsageError(f"an action from {title(agent)} must have shape {spec.action.shape}, not {jnp.shape(given)}")
    return spec.action.clip(given)


def decision_of(agent: Agent, given: Any, carry: Any) -> tuple[Any, Any, Any]:
    if not isinstance(given, tuple | list) or len(given) != 3:
        raise UsageError(f"{title(agent)}.decide must return (action, carry, extras)")
    _check_alike(f"the carry from {title(agent)}.decide", given[1], "initial_carry", carry)
    return given[0], like(given[1], carry), given[2]


def spec_of(env: Env) -> Spec:
    spec = env.spec
    if bool(spec.num_actions) == (spec.action is not None) or not isinstance(spec.action, Box | None):
        raise UsageError(f"{title(env)}.spec needs either num_actions, or an rljax.Box as its action")
    if (mask := mask_of(spec.obs)) is not None and mask.shape != (spec.num_actions,):
        raise UsageError(f"{title(env)}'s {MASK} has shape {mask.shape}; it must have a flag for each action")
    return spec


def _noted(number: Any) -> jax.Array:
    whole = jnp.asarray(number).astype(jnp.int32)
    is_float = jnp.issubdtype(jnp.result_type(number), jnp.floating)
    return jnp.where(whole == number, whole.astype(jnp.uint32), _NOT_WHOLE) if is_float else whole.astype(jnp.uint32)


def title(subject: Env | Agent) -> str:
    return type(subject).__name__


def one_number(subject: Env | Agent, what: str, value: Any) -> Any:
    if not isinstance(value, int | float | np.generic | np.ndarray | jax.Array) or np.ndim(value):
        found = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
        raise UsageError(f"{what} from {title(subject)} must be one number, not of {found}")
    return value


def reset_of(env: Env, given: Any) -> tuple[Any, Any]:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise UsageError(f"{title(env)}.reset must return (state, observation)")
    return given[0], _observation(env, given[1])


def step_of(env: Env, given: Any, before: Any) -> tuple[Any, Any, jax.Array, jax.Array]:
    """The state, observation, reward and end, if they are as the state and observation `before` them were."""
    if (
        not isinstance(given, tuple | list)
        or len(given) != 2
        or not isinstance(given[1], tuple | list)
        or len(given[1]) != 3
    ):
        raise UsageError(f"{title(env)}.step must return (state, (observation, reward, terminated))")
    state, (obs, reward, terminated) = given
    obs = _observation(env, obs)
    for what, new, old in zip(("state", "observation"), (state, obs), before, strict=True):
        _check_alike(f"the {what} from {title(env)}.step", new, "reset", old)
    reward, terminated = one_number(env, "the reward", reward), one_number(env, "terminated", terminated)
    if jnp.result_type(reward) == jnp.bool_ and jnp.issubdtype(jnp.result_type(terminated), jnp.floating):
        raise UsageError(f"{title(env)}.step gave a flag and then a number; the order is reward, terminated")
    return state, obs, jnp.asarray(reward, jnp.float32), jnp.asarray(terminated, bool)


def update_of(agent: Agent, given: Any, before: Any) -> tuple[Any, Mapping[str, Any]]:
    if not isinstance(given, tuple | list) or len(given) != 2 or not isinstance(given[1], Mapping):
        raise UsageError(f"{title(agent)}.update must return (state, a dict of numbers), such as (state, {{}})")
    state, reported = given
    what = f"the state from {title(agent)}.update"
    _check_alike(what, state, "init", before)
    for (name, new), old in zip(named_arrays(state).items(), named_arrays(before).values(), strict=True):
        if is_richer(new, old):
            kinds = f"{jnp.result_type(new)}, but init gave {old.dtype}"
            raise UsageError(f"{name or 'the array'} in {what} is {kinds}; give both the same dtype")
    for name, value in reported.items():
        for part in value if isinstance(value, Weighted) else [value]:
            one_number(agent, f"the reported {name!r}", part)
    return like(state, before), reported


def like(tree: Any, model: Any) -> Any:
    """`tree` with the dtypes of `model`, as the state of a loop needs."""
    return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), tree, model)


def is_richer(new: Any, old: Any) -> bool:
    """Whether `new` can hold what `old` would cut off: a fraction, or a number where there was a flag."""
    if is_key(new):
        return False
    ranks = [
        sum(jnp.issubdtype(jnp.result_type(each), kind) for kind in (jnp.number, jnp.inexact)) for each in (new, old)
    ]
    return ranks[0] > ranks[1]


def _observation(env: Env, obs: Any) -> Any:
    if env.spec.num_states is not None:
        return one_number(env, "with num_states, an observation", obs)
    if env.spec.obs is None:
        return obs
    _check_alike(f"the observation from {title(env)}", obs, "its spec", jax.eval_shape(lambda: zeros(env.spec.obs)))
    return map_boxes(lambda box, part: jnp.asarray(part, box.dtype), env.spec.obs, obs)


def _check_alike(what: str, new: Any, origin: str, old: Any) -> None:
    structures: list[Any] = [jax.tree.structure(new), jax.tree.structure(old)]
    if structures[0] != structures[1]:
        found = " ".join(f"{structures[0]}, but {origin} gave {structures[1]}".split())
        raise UsageError(f"{what} is {found}; give both the same structure")
    for (name, first), second in zip(named_arrays(new).items(), named_arrays(old).values(), strict=True):
        if jnp.shape(first) != jnp.shape(second):
            shapes = f"{jnp.shape(first)}, but {origin} gave {jnp.shape(second)}"
            raise UsageError(f"{f'{name} in ' * bool(name)}{what} has shape {shapes}; give both the same shape")


def head_start_of(agent: Agent, kept: Any) -> Any:
    """`agent.head_start` in the form of what it has `kept`."""
    given, wanted = named_arrays(agent.head_start), jax.eval_shape(named_arrays, kept)
    for name in sorted({*given, *wanted}):
        had, needed = (
            f"has shape {jnp.shape(each[name])}" if name in each else "is absent" for each in (given, wanted)
        )
        if had != needed:
            raise UsageError(
                f"{title(agent)} cannot start from that agent, whose {name} {had}, while here it {needed}; "
                "use the same network, in a world of the same size"
            )
    return from_named_arrays(kept, {name: jnp.asarray(given[name], like.dtype) for name, like in wanted.items()})
