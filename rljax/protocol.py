"""The two protocols. Each describes one run, without a batch axis."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from typing_extensions import Format, get_annotations

from rljax import policies, spaces
from rljax.base.errors import UsageError
from rljax.base.transition import Transition
from rljax.mdp import MDP
from rljax.settings import MAX_COUNT, count, fraction, setting
from rljax.spaces import Box
from rljax.tables import ILLEGAL, read

NO_TIME_LIMIT = MAX_COUNT
Outcome = tuple[Any, jax.Array, jax.Array]
"""What a step gives: the observation, the reward, and whether the episode terminated."""


class Weighted(NamedTuple):
    """A number that `update` reports only now and then. With weight 0, the step is left out of its curve."""

    value: Any
    weight: Any


class Spec(struct.PyTreeNode):
    """What an agent may know of a world before it acts."""

    num_actions: int = struct.field(pytree_node=False, default=0)
    """0 where actions are continuous."""
    num_states: int | None = struct.field(pytree_node=False, default=None)
    """Set where observations are state numbers."""
    obs_shape: tuple[int, ...] = struct.field(pytree_node=False, default=())
    obs_dtype: str = struct.field(pytree_node=False, default="float32")
    num_successors: int | None = struct.field(pytree_node=False, default=None)
    """The most outcomes that one action can have."""
    legal: Any = None
    """`[S, A]` flags, where some states have fewer actions."""
    obs: Any = None
    """In place of `obs_shape` and `obs_dtype`: a `Box`, or a pytree of them."""
    action: Box | None = None
    """In place of `num_actions`: the shape and bounds of a continuous action."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "obs", spaces.as_boxes(self.obs))
        if isinstance(self.obs, Box):
            object.__setattr__(self, "obs_shape", self.obs.shape)
            object.__setattr__(self, "obs_dtype", self.obs.dtype)

    @property
    def observation(self) -> Any:
        """The boxes of an observation, however they were given."""
        if self.obs is not None:
            return self.obs
        return Box(shape=self.obs_shape, dtype=self.obs_dtype)

    def any_action(self) -> jax.Array:
        """An array with the shape and dtype of an action."""
        return spaces.zeros(self.action) if self.action else jnp.int32(0)

    def allowed(self, obs: Any) -> Any:
        """`[..., A]` flags of the actions that may follow observations; None if all always may."""
        if self.legal is not None:
            return read(self.legal, obs)
        mask = spaces.mask_of(obs)
        return None if mask is None else jnp.asarray(mask, bool) | ~jnp.any(jnp.asarray(mask), axis=-1, keepdims=True)

    def masked(self, obs: Any, values: jax.Array) -> jax.Array:
        """`[..., A]` values or logits, in which no policy will take an action that is not allowed."""
        allowed = self.allowed(obs)
        return values if allowed is None else jnp.where(allowed, values, ILLEGAL)


def _time_limit(value: Any) -> int:
    return NO_TIME_LIMIT if value in (None, math.inf) else count(1)(value)


def time_limit_setting(default: int = NO_TIME_LIMIT) -> Any:
    """The `time_limit` field, for an environment that has a default of its own."""
    return setting(default, _time_limit, "steps after which an episode is cut short; none for no limit")


class _Settings(struct.PyTreeNode, kw_only=True):
    kind: Any = struct.field(pytree_node=False, default=None, repr=False)
    """The class. JAX takes dataclasses with alike fields for equal, and `jit` could then run one's code for another."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", type(self))

    def __init_subclass__(cls, **options: Any) -> None:
        """A new value for an inherited setting becomes its default, and keeps its check."""
        annotations = dict(get_annotations(cls, format=Format.FORWARDREF))
        inherited = {field.name: field for field in dataclasses.fields(cls)}
        if "kind" in vars(cls) or "kind" in annotations:
            raise UsageError(
                f"{cls.__name__} may not have a field named 'kind', which rljax uses; give it another name"
            )
        for name, value in list(vars(cls).items()):
            if name in inherited and not isinstance(value, dataclasses.Field | property):
                setattr(cls, name, dataclasses.field(default=value, metadata=inherited[name].metadata))
                annotations.setdefault(name, inherited[name].type)
        cls.__annotations__ = annotations
        super().__init_subclass__(**options)


def defined_later(subject: Any, first: tuple[str, ...], second: str) -> bool:
    """Whether a subclass has replaced one of the methods `first` and left `second` as it inherited it."""
    return next(second not in vars(cls) for cls in type(subject).__mro__ if vars(cls).keys() & {*first, second})


def is_built_in(subject: Any) -> bool:
    return type(subject).__module__.startswith("rljax.")


class Env(_Settings, kw_only=True):
    """A world. It never resets itself, and leaves the time limit to the loop."""

    name: str = struct.field(pytree_node=False, default="")
    time_limit: int = time_limit_setting()

    noise_id = 0  # worlds that differ in it draw independent random numbers from the same key
    resets_slowly = False  # if so, the loop calls `reset` only at the steps that need it, at the cost of a branch

    @property
    def spec(self) -> Spec:
        raise NotImplementedError(f"{type(self).__name__} must define spec")

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        """The state and observation that start an episode."""
        raise NotImplementedError(f"{type(self).__name__} must define reset")

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        """The next state, and what the agent sees of the step."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def mdp(self) -> MDP | None:
        """The world's exact tables, if it has them. They give its runs an exact regret."""
        return None

    @property
    def is_finite(self) -> bool:
        """Whether `mdp` describes it. A parent's tables do not describe a subclass that steps in its own way."""
        if defined_later(self, ("step", "reset"), "mdp"):
            return False
        if is_built_in(self):
            return type(self).mdp is not Env.mdp
        tables = jax.eval_shape(self.mdp)
        sizes = self.spec.num_states, self.spec.num_actions
        if tables is not None and (not isinstance(tables, MDP) or (tables.num_states, tables.num_actions) != sizes):
            wanted = "an rljax.MDP with the spec's {} states and {} actions".format(*sizes)
            raise UsageError(f"{type(self).__name__}.mdp must return None, or {wanted}")
        return tables is not None

    def padded(self, num_states: int) -> Self:
        """The same world with unreachable states added, if it can have them, so that it can share a batch."""
        return self


class Agent(_Settings, kw_only=True):
    """A learner. Its fields are its settings; all that it learns is in the state that `init` makes."""

    name: ClassVar[str] = ""
    tabular: ClassVar[bool] = False
    """It needs numbered states, and learns the same however many unreachable ones are added."""
    estimates: ClassVar[str] = "q"
    """What `values` returns: action values "q", action "preferences", or "v", the value of `followed_policy`."""

    has_network: ClassVar[bool] = False
    """It multiplies matrices, so XLA compiles it, and no kernel is tried."""
    continuous: ClassVar[bool] = False
    """It can take continuous actions."""

    discount: float = setting(0.99, fraction, "weight of the next step's value")
    head_start: Any = struct.field(default=None, repr=False)
    """What it knows before its first step: the `state` of a trained agent, or its arrays by name, as {"q": table}."""

    @property
    def parallel_envs(self) -> int | None:
        """With a number, `update` gets that many transitions at once, along a leading axis."""
        return None

    def check(self, spec: Spec) -> None:
        """Raise `UsageError` before training if the settings do not suit each other or the world."""

    def init(self, key: jax.Array, spec: Spec) -> Any:
        """The state of an agent that has learned nothing."""
        raise NotImplementedError(f"{type(self).__name__} must define init")

    def act(self, key: jax.Array, state: Any, obs: Any, step: jax.Array) -> jax.Array:
        """The action to take while learning. `step` counts the run's transitions so far."""
        raise NotImplementedError(f"{type(self).__name__} must define act")

    def initial_carry(self, spec: Spec) -> Any:
        """What a recurrent agent remembers at the start of an episode."""
        return None

    def decide(self, key: jax.Array, state: Any, carry: Any, obs: Any, step: jax.Array) -> tuple[Any, Any, Any]:
        """`act`, with the next `carry`, and anything else that `update` should find in the transition's `extras`."""
        return self.act(key, state, obs, step), carry, None

    def update(self, key: jax.Array, state: Any, transition: Transition, step: jax.Array) -> tuple[Any, dict[str, Any]]:
        """The state after learning from `transition`, and numbers to average into curves, by name."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def initial_counts(self, spec: Spec) -> Any:
        """Visit counts, which the loop keeps beside the state so that no learner has to; None if it needs none."""
        return None

    def counted(self, table: Any, t: Transition) -> Any:
        """The counts after one more transition."""
        return table

    def seeing(self, table: Any, obs: Any, t: Transition | None = None, key: Any = None) -> Self:
        """The agent with its counts at hand: to act in `obs`; or to learn from `t`, once counted, which led there."""
        return self

    def values(self, state: Any, obs: Any) -> jax.Array:
        """What the agent has learned about one observation; see `estimates`."""
        raise NotImplementedError(f"{type(self).__name__} must define values")

    def values_given(self, state: Any, carry: Any, obs: Any) -> jax.Array:
        """`values`, with a recurrent agent's memory."""
        return self.values(state, obs)

    def final_policy(self, state: Any, obs: Any) -> jax.Array:
        """The `[A]` probabilities of the actions once learning is over. By default it is greedy."""
        return policies.greedy_probs(self.values(state, obs))

    def exploit(self, key: jax.Array, state: Any, obs: Any) -> jax.Array:
        """The action to take once learning is over."""
        return policies.sample(key, self.final_policy(state, obs))

    def play(self, key: jax.Array, state: Any, carry: Any, obs: Any) -> tuple[Any, Any]:
        """`exploit`, with the next `carry`. A recurrent agent needs its own."""
        return self.exploit(key, state, obs), carry

    def followed_policy(self, spec: Spec) -> jax.Array:
        """The `[S, A]` probabilities whose value an agent that estimates "v" learns."""
        raise NotImplementedError(f"{type(self).__name__} must define followed_policy")

    def learned(self, state: Any) -> Any:
        """The part of `state` that a sweep keeps. `values` must work on it."""
        return state

    def resumed(self, state: Any, learned: Any) -> Any:
        """The inverse of `learned`: a new `state` that has it. By default, the arrays that it picks are replaced."""
        state = jax.tree.map(jnp.copy, state)  # so that no array stands in two places
        given = dict(zip(map(id, jax.tree.leaves(self.kept(state))), jax.tree.leaves(learned), strict=True))
        if not given.keys() <= set(map(id, jax.tree.leaves(state))):
            raise UsageError(
                f"{type(self).__name__} computes what it keeps; to start from that, it must define resumed"
            )
        return jax.tree.map(lambda leaf: given.get(id(leaf), leaf), state)

    def kept(self, state: Any) -> Any:
        """`learned`; but all of a tabular state that a subclass has added to without saying what to keep."""
        grown = self.tabular and not is_built_in(self) and defined_later(self, ("init", "remember"), "learned")
        return state if grown else self.learned(state)
