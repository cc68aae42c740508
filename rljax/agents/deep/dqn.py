"""Deep Q-learning with replay (Mnih et al., 2015), and the parts of Rainbow (Hessel et al., 2018) as options."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import lax

from rljax import distributional, dqn, n_step, policies, replay, schedules, spaces
from rljax.agents.deep.base import Deep, check_outputs, trained
from rljax.base.errors import UsageError
from rljax.base.transition import Transition
from rljax.batching import when
from rljax.compiler import keys
from rljax.compiler.xla.loops import repeat_at_most
from rljax.networks.calling import applied, initialised
from rljax.protocol import Spec, Weighted
from rljax.settings import count, flag, fraction, number, one_of, setting
from rljax.tables import ILLEGAL, chosen

_PRIORITY_FLOOR = 1e-3
Network = Callable[[Any], jax.Array]
"""From a batch of observations to `[batch, A]` values, or with `distributional` to `[batch, A, atoms]` outputs."""


class DQNState(struct.PyTreeNode):
    params: Any
    spec: Spec
    target_params: Any = None
    opt_state: Any = None
    buffer: Any = None
    loss: Any = None


class DQN(Deep):
    """A Q-network trained on replayed transitions. target_period=1 is the lecture's form, with no target network."""

    name = "dqn"

    epsilon: float | None = setting(None, fraction, "a constant rate if given alone; unset, 1 falling to 0.1")
    epsilon_end: float | None = setting(None, fraction, "if set, epsilon moves in a straight line to this")
    epsilon_steps: int = setting(20_000, count(), "steps that epsilon takes to reach epsilon_end")
    target_period: int = setting(500, count(1), "steps between updates of the target network; 1 is the same as none")
    target_rate: float = setting(1.0, fraction, "how far each of them moves it: 1 copies, less is Polyak averaging")
    priority_exponent: float = setting(0.6, fraction, "with prioritised, the power of the error that is the priority")
    priority_correction: float = setting(0.5, fraction, "with prioritised, the power of the importance weights")
    lowest_value: float | None = setting(None, number(), "for a categorical head, its lowest discounted return")
    highest_value: float | None = setting(None, number(), "and its highest")
    batch_size: int = setting(64, count(1, 2**20), "transitions in each gradient update", static=True)
    capacity: int = setting(50_000, count(1, replay.MAX_CAPACITY), "transitions that replay holds", static=True)
    warmup: int = setting(1000, count(), "steps before the first gradient update", static=True)
    train_every: int = setting(4, count(1), "steps between two gradient updates", static=True)
    n_step: int = setting(1, count(1, 100), "rewards in each target", static=True)
    double: bool = setting(False, flag, "Double Q targets", static=True)
    dueling: bool = setting(False, flag, "a dueling head", static=True)
    prioritised: bool = setting(False, flag, "replay in proportion to the TD error", static=True)
    noisy: bool = setting(False, flag, "explore by noisy layers; epsilon is then 0 unless it is set", static=True)
    distributional: str | None = setting(
        None, one_of("categorical", "quantile"), "a categorical or a quantile head", static=True
    )
    atoms: int = setting(51, count(2, 1000), "that head's atoms or quantiles", static=True)
    loss: str = setting("squared", one_of("squared", "huber"), "squared or huber, without such a head", static=True)

    def targets(self, online: Network, target: Network, batch: Transition, discount: Any) -> jax.Array:
        """What the chosen actions' outputs move toward: `[batch]` values, or `[batch, atoms]` for a distribution."""
        if self.distributional is None:
            return dqn.targets_from(
                target(batch.next_obs), batch, discount, online(batch.next_obs) if self.double else None
            )
        ahead = target(batch.next_obs)
        best = self._means(online(batch.next_obs) if self.double else ahead).argmax(axis=1)
        ahead, step = chosen(ahead, best), (batch.reward, discount, batch.terminated)
        if self.distributional == "quantile":
            return distributional.quantile_target(ahead, *step)
        return distributional.categorical_target(self._atoms, jax.nn.softmax(ahead), *step)

    def losses(self, online: Network, target: Network, batch: Transition, discount: Any) -> tuple[jax.Array, jax.Array]:
        """Each transition's loss, and the error that sets its priority; both `[batch]`."""
        wanted = lax.stop_gradient(self.targets(online, target, batch, discount))
        found = chosen(online(batch.obs), batch.action)
        if jnp.shape(wanted) != found.shape:
            raise UsageError(f"{type(self).__name__}.targets must have shape {found.shape}, not {jnp.shape(wanted)}")
        if self.distributional is None:
            errors = wanted - found
            return optax.huber_loss(errors) if self.loss == "huber" else errors**2, errors
        if self.distributional == "quantile":
            return (distributional.quantile_loss(found, wanted),) * 2
        return (optax.softmax_cross_entropy(found, wanted),) * 2

    def check(self, spec: Spec) -> None:
        super().check(spec)
        for name in ("batch_size", "num_envs"):
            if (size := getattr(self, name)) > self.capacity:
                raise UsageError(f"{name} {size:,} is larger than capacity {self.capacity:,}; raise capacity")
        ends = self.lowest_value, self.highest_value
        unordered = all(isinstance(end, float) for end in ends) and not ends[0] < ends[1]  # type: ignore[operator]
        if self.distributional == "categorical" and (unordered or any(end is None for end in ends)):
            raise UsageError(
                "a categorical head needs lowest_value below highest_value, to span the discounted returns; "
                "a quantile head needs neither"
            )

    def init(self, key: jax.Array, spec: Spec) -> DQNState:
        inputs, obs = self.inputs(spec, spaces.zeros(spec.observation, 1)), spaces.zeros(spec.observation)
        params = initialised(self._network(spec), key, inputs)
        shape = (spec.num_actions, self.atoms) if self.distributional else (spec.num_actions,)
        check_outputs(applied(self._network(spec), params, inputs)[0], shape, "outputs")
        example = Transition(obs, jnp.int32(0), jnp.float32(0), obs, False, False)
        buffer = replay.init(_packed(example), self.capacity, prioritised=self.prioritised)
        return DQNState(params, spec, params, self.optimizer_at(0).init(trained(params)), buffer, jnp.float32(0))

    def values(self, state: DQNState, obs: Any) -> jax.Array:
        return self._values(state, obs, None)

    def learned(self, state: DQNState) -> DQNState:
        return DQNState(state.params, state.spec)

    def resumed(self, state: DQNState, learned: DQNState) -> DQNState:
        return state.replace(params=learned.params, target_params=learned.params)

    def act(self, key: jax.Array, state: DQNState, obs: Any, step: jax.Array) -> jax.Array:
        usual = (0.0, 0.0) if self.noisy and self.epsilon_end is None else (1.0, 0.1)
        epsilon = schedules.ramp_or(step, self.epsilon, self.epsilon_end, self.epsilon_steps, usual)
        q = self._values(state, obs, jax.random.fold_in(key, 0)) if self.noisy else self.values(state, obs)
        return policies.epsilon_greedy(key, q, epsilon)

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
        def moved(old: Any) -> Any:
            return {**state.params, **optax.incremental_update(trained(state.params), trained(old), self.target_rate)}

        target = when(lax.rem(step, jnp.int32(self.target_period)) < self.train_every, moved, state.target_params)
        slots, batch, discount, weights = self._sample(key, state.buffer)
        online_key, target_key = jax.random.split(key)

        def loss(params: Any) -> tuple[jax.Array, Any]:
            losses, errors = self.losses(
                lambda obs: self._outputs(state.spec, params, obs, online_key, training=True)[0],
                lambda obs: self._outputs(state.spec, target, obs, target_key)[0],
                batch,
                discount,
            )
            return (weights * losses).mean(), ((weights * losses).mean(), errors)

        params, opt_state, (value, errors) = self.descend(loss, state.params, state.opt_state, step)
        params |= self._outputs(state.spec, state.params, batch.obs, online_key, training=True)[1]
        buffer = state.buffer
        if self.prioritised:
            priorities = (jnp.abs(errors) + _PRIORITY_FLOOR) ** self.priority_exponent
            buffer = replay.update_priorities(buffer, slots, priorities)
        return DQNState(params, state.spec, target, opt_state, buffer, value.astype(jnp.float32))

    def _sample(self, key: jax.Array, buffer: replay.Buffer) -> tuple[jax.Array, Transition, Any, Any]:
        """A batch's slots, transitions, bootstrap discounts and weights."""
        weights: Any = 1.0
        if self.prioritised:
            _, slots, weights = replay.sample_prioritised(key, buffer, self.batch_size, self.priority_correction)
        else:
            slots = replay.uniform_slots(key, buffer, self.batch_size)
        if self.n_step == 1:
            return slots, _unpacked(replay.take(buffer, slots)), self.discount, weights
        later, added = replay.later_slots(buffer, slots, self.num_envs * np.arange(self.n_step))
        batch, discount, _ = jax.vmap(n_step.fold, (0, None, 0))(replay.take(buffer, later), self.discount, added)
        return slots, _unpacked(batch), discount, weights

    def _network(self, spec: Spec, for_grad: bool = False) -> nn.Module:
        if self.network is not None:
            return self.network
        options = {"dueling": self.dueling, "noisy": self.noisy, "atoms": self.atoms * bool(self.distributional)}
        return self.built_in_network(spec.observation, spec.num_states, spec.num_actions, for_grad=for_grad, **options)

    def _outputs(self, spec: Spec, params: Any, obs: Any, key: Any, training: bool = False) -> tuple[jax.Array, Any]:
        """With the network's other collections. A ruled-out action has an illegal value, or first atom or quantile."""
        network, inputs = self._network(spec, training), self.inputs(spec, obs)
        outputs, collections = applied(network, params, inputs, key=key, training=training)
        if self.distributional is None:
            return spec.masked(obs, outputs), collections
        return outputs.at[..., 0].set(spec.masked(obs, outputs[..., 0])), collections

    def _values(self, state: DQNState, obs: Any, key: jax.Array | None) -> jax.Array:
        batch = jax.tree.map(lambda part: jnp.asarray(part)[None], obs)
        return self._means(self._outputs(state.spec, state.params, batch, key)[0])[0]

    def _means(self, outputs: jax.Array) -> jax.Array:
        if self.distributional is None:
            return outputs
        is_quantile = self.distributional == "quantile"
        means = outputs.mean(axis=-1) if is_quantile else (jax.nn.softmax(outputs) * self._atoms).sum(axis=-1)
        return jnp.where(outputs[..., 0] <= ILLEGAL, ILLEGAL, means)

    @property
    def _atoms(self) -> jax.Array:
        return jnp.linspace(self.lowest_value, self.highest_value, self.atoms, dtype=jnp.float32)  # type: ignore


def _packed(t: Transition) -> Transition:
    """With its small fields as floats, so that replay reads and writes one array."""
    return t._replace(**{name: jnp.float32(getattr(t, name)) for name in ("action", "terminated", "truncated")})


def _unpacked(t: Transition) -> Transition:
    return t._replace(action=jnp.int32(t.action), terminated=t.terminated > 0, truncated=t.truncated > 0)
