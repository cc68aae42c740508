"""Deep Q-learning with replay (Mnih et al., 2015), and its usual extensions as options."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import lax

from rljax import dqn, n_step, networks, policies, replay, schedules
from rljax.base.errors import UsageError
from rljax.base.transition import Transition
from rljax.batching import when
from rljax.compiler import keys
from rljax.compiler.xla.loops import repeat_at_most
from rljax.protocol import Agent, Spec, Weighted
from rljax.settings import count, flag, fraction, number, one_of, setting, widths
from rljax.tables import ILLEGAL

_LEARNING_RATE, _EPSILON_END = 5e-4, 0.1
_PRIORITY_FLOOR = 1e-3


class DQNState(struct.PyTreeNode):
    params: Any
    spec: Spec
    target_params: Any = None
    opt_state: Any = None
    buffer: Any = None
    loss: Any = None


class DQN(Agent):
    """A Q-network trained on replayed transitions. target_period=1 is the lecture's form, with no target network."""

    name = "dqn"
    has_network = True

    learning_rate: float = setting(_LEARNING_RATE, number(0), "the optimiser's step size")
    learning_rate_end: float | None = setting(None, number(0), "if set, learning_rate moves in a straight line to this")
    learning_rate_steps: int = setting(200_000, count(), "steps that learning_rate takes to reach learning_rate_end")
    epsilon: float | None = setting(
        None, fraction, f"a constant rate if given alone; unset, 1 falling to {_EPSILON_END}"
    )
    epsilon_end: float | None = setting(None, fraction, "if set, epsilon moves in a straight line to this")
    epsilon_steps: int = setting(20_000, count(), "steps that epsilon takes to reach epsilon_end")
    target_period: int = setting(500, count(1), "steps between updates of the target network; 1 is the same as none")
    target_rate: float = setting(1.0, fraction, "how far each of them moves it: 1 copies, less is Polyak averaging")
    priority_exponent: float = setting(0.6, fraction, "with prioritised, the power of the error that is the priority")
    priority_correction: float = setting(0.5, fraction, "with prioritised, the power of the importance weights")
    hidden: tuple[int, ...] = setting((64, 64), widths, "widths of the hidden layers, as 64x64", static=True)
    batch_size: int = setting(64, count(1, 2**20), "transitions in each gradient update", static=True)
    capacity: int = setting(50_000, count(1, replay.MAX_CAPACITY), "transitions that replay holds", static=True)
    num_envs: int = setting(8, count(1, 2**20), "environments that a run steps together", static=True)
    warmup: int = setting(1000, count(), "steps before the first gradient update", static=True)
    train_every: int = setting(4, count(1), "steps between two gradient updates", static=True)
    n_step: int = setting(1, count(1, 100), "rewards in each target", static=True)
    double: bool = setting(False, flag, "Double Q targets", static=True)
    dueling: bool = setting(False, flag, "a dueling head", static=True)
    prioritised: bool = setting(False, flag, "replay in proportion to the TD error", static=True)
    loss: str = setting("squared", one_of("squared", "huber"), "squared or huber", static=True)
    network: nn.Module | None = struct.field(pytree_node=False, default=None)
    """A Linen module from a batch of observations (one-hot, for numbered states) to `[batch, A]` values."""
    optimizer: Any = struct.field(pytree_node=False, default=optax.adam)
    """A function from the learning rate to an Optax optimiser, or an optimiser with a rate of its own."""

    @property
    def parallel_envs(self) -> int:
        return self.num_envs

    def check(self, spec: Spec) -> None:
        for name in ("batch_size", "num_envs"):
            if getattr(self, name) > self.capacity:
                raise UsageError(
                    f"{name} {getattr(self, name):,} is larger than capacity {self.capacity:,}; raise capacity"
                )
        rate_is_set = isinstance(self.learning_rate, float) and self.learning_rate != _LEARNING_RATE
        if not callable(self.optimizer) and (rate_is_set or self.learning_rate_end is not None):
            raise UsageError("a built optimiser ignores learning_rate; pass a function of it, as optimizer=optax.adam")
        if self.network is not None and (self.dueling or self.hidden != DQN.hidden):
            raise UsageError("hidden and dueling shape the built-in network; leave them out when you pass your own")

    def init(self, key: jax.Array, spec: Spec) -> DQNState:
        obs = jnp.zeros(spec.obs_shape, spec.obs_dtype)
        q, params = self._network(spec).init_with_output(key, self._inputs(spec, obs[None]))
        if jnp.shape(q) != (1, spec.num_actions):
            raise UsageError(
                f"the network's outputs for one observation have shape {jnp.shape(q)}, but there are "
                f"{spec.num_actions} actions; it must return [batch, {spec.num_actions}]"
            )
        example = Transition(obs, jnp.int32(0), jnp.float32(0), obs, False, False)
        buffer = replay.init(_packed(example), self.capacity, prioritised=self.prioritised)
        return DQNState(params, spec, params, self._optimizer(0).init(_trained(params)), buffer, jnp.float32(0))

    def values(self, state: DQNState, obs: Any) -> jax.Array:
        return self._q(state.spec, state.params, jnp.asarray(obs)[None])[0]

    def learned(self, state: DQNState) -> DQNState:
        return DQNState(state.params, state.spec)

    def act(self, key: jax.Array, state: DQNState, obs: Any, step: jax.Array) -> jax.Array:
        start, end = self.epsilon, self.epsilon_end
        if start is None:
            start, end = 1.0, _EPSILON_END if end is None else end
        return policies.epsilon_greedy(
            key, self.values(state, obs), schedules.ramp(step, start, end, self.epsilon_steps)
        )

    def update(
        self, key: jax.Array, state: DQNState, t: Transition, step: jax.Array
    ) -> tuple[DQNState, dict[str, Any]]:
        # Gradient update number n falls due at step n * train_every, whatever num_envs is.
        def learn(number: jax.Array, state: DQNState) -> DQNState:
            return self._learn(keys.key_at(stream, number, 0), state, number * self.train_every)

        def due_by(step: jax.Array) -> jax.Array:
            return lax.div(jnp.int32(step), jnp.int32(self.train_every)) + 1

        stream = keys.stream(key)
        state = state.replace(buffer=replay.add(state.buffer, _packed(t)))
        first, end = due_by(jnp.maximum(step, self.warmup - 1)), due_by(step + self.num_envs)
        state = repeat_at_most(-(-self.num_envs // self.train_every), first, end, learn, state)
        return state, {"loss": Weighted(state.loss, end > first)}

    def _learn(self, key: jax.Array, state: DQNState, step: jax.Array) -> DQNState:
        due = lax.rem(step, jnp.int32(self.target_period)) < self.train_every
        weights_now = _trained(state.params)
        target = when(
            due, lambda old: optax.incremental_update(weights_now, old, self.target_rate), _trained(state.target_params)
        )
        slots, batch, discount, weights = self._sample(key, state.buffer)
        optimizer = self._optimizer(step)
        params, opt_state, loss, errors = dqn.update(
            weights_now,
            target,
            _with_rates_of(optimizer.init(weights_now), state.opt_state),
            lambda params, obs: self._q(state.spec, {**state.params, **params}, obs, for_grad=True),
            optimizer,
            batch,
            discount,
            double=self.double,
            huber=self.loss == "huber",
            weights=weights,
        )
        buffer = state.buffer
        if self.prioritised:
            priorities = (jnp.abs(errors) + _PRIORITY_FLOOR) ** self.priority_exponent
            buffer = replay.update_priorities(buffer, slots, priorities)
        return DQNState(
            {**state.params, **params},
            state.spec,
            {**state.params, **target},
            opt_state,
            buffer,
            loss.astype(jnp.float32),
        )

    def _sample(self, key: jax.Array, buffer: replay.Buffer) -> tuple[jax.Array, Transition, Any, Any]:
        """A batch's slots, transitions, bootstrap discounts and weights."""
        weights: Any = 1.0
        if self.prioritised:
            _, slots, weights = replay.sample_prioritised(key, buffer, self.batch_size, self.priority_correction)
        else:
            slots = replay.uniform_slots(key, buffer, self.batch_size)
        if self.n_step == 1:
            return slots, replay.take(buffer, slots), self.discount, weights
        later, added = replay.later_slots(buffer, slots, self.num_envs * np.arange(self.n_step))
        batch, discount, _ = jax.vmap(n_step.fold, (0, None, 0))(replay.take(buffer, later), self.discount, added)
        return slots, batch, discount, weights

    def _optimizer(self, step: Any) -> optax.GradientTransformation:
        rate = schedules.ramp(step, self.learning_rate, self.learning_rate_end, self.learning_rate_steps)
        return self.optimizer(rate) if callable(self.optimizer) else self.optimizer

    def _network(self, spec: Spec, for_grad: bool = False) -> nn.Module:
        if self.network is not None:
            return self.network
        if len(spec.obs_shape) == 3:
            return networks.ConvNet(spec.num_actions, self.hidden, self.dueling, for_grad=for_grad)
        return networks.MLP(spec.num_actions, self.hidden, self.dueling, spec.num_states, for_grad)

    def _inputs(self, spec: Spec, obs: jax.Array) -> jax.Array:
        one_hot = self.network is not None and spec.num_states is not None
        return jax.nn.one_hot(obs, spec.num_states or 0, dtype=jnp.float32) if one_hot else obs

    def _q(self, spec: Spec, params: Any, obs: jax.Array, for_grad: bool = False) -> jax.Array:
        q: Any = self._network(spec, for_grad).apply(params, self._inputs(spec, obs))
        return q if spec.legal is None else jnp.where(jnp.asarray(spec.legal)[obs], q, ILLEGAL)


def _trained(variables: Any) -> Any:
    """Other collections, such as constants or batch statistics, are not the optimiser's to change."""
    return {"params": variables["params"]}


def _with_rates_of(fresh: Any, opt_state: Any) -> Any:
    """`optax.inject_hyperparams` keeps the learning rate in the state, where a schedule would never reach it."""

    def renewed(old: Any, new: Any) -> Any:
        return old._replace(hyperparams=new.hyperparams) if hasattr(old, "hyperparams") else old

    return jax.tree.map(renewed, opt_state, fresh, is_leaf=lambda part: hasattr(part, "hyperparams"))


def _packed(t: Transition) -> Transition:
    """With its small fields as floats, so that replay reads and writes one array."""
    return t._replace(**{name: jnp.float32(getattr(t, name)) for name in ("action", "terminated", "truncated")})
