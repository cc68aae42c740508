"""What the learners from fresh rollouts share: they gather `rollout` steps in each environment, then fit them."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import lax

from rljax import spaces
from rljax.agents.deep.base import Deep, trained
from rljax.agents.deep.moments import Moments
from rljax.base.errors import UsageError
from rljax.base.transition import Transition
from rljax.compiler import keys
from rljax.compiler.xla.loops import kept_inside, repeat_at_most
from rljax.networks.calling import applied, initialised
from rljax.networks.memory import Memory
from rljax.protocol import Spec, Weighted
from rljax.settings import count, flag, fraction, setting


class RolloutState(struct.PyTreeNode):
    params: Any
    spec: Spec
    obs_moments: Any
    """With `normalise_obs`, for each array of an observation; None for flags."""
    return_moments: Any
    """With `normalise_rewards`, of the discounted sums of each episode's rewards so far."""
    opt_state: Any = None
    steps: Any = None
    """The `[rollout, num_envs]` transitions."""
    running_returns: Any = None
    reports: Any = None

    @property
    def reward_unit(self) -> Any:
        """What the network's values are multiples of."""
        return 1.0 if self.return_moments is None else self.return_moments.size


class Extras(NamedTuple):
    choice: Any
    """What `choose` gave beside the action."""
    carry: Any
    next_carry: Any


class OnRollouts(Deep):
    """A subclass has `network_for`, `choose`, `targets`, `loss` and `values_from`."""

    reported: ClassVar[tuple[str, ...]] = ("loss",)
    """The names of the numbers that `loss` gives."""

    num_envs = 16
    max_grad_norm = 0.5

    trace_decay: float = setting(0.95, fraction, "lambda: 0 trusts the next value, and 1 the rollout's rewards")
    rollout: int = setting(32, count(1, 2**20), "steps of each environment between two rounds of learning", static=True)
    epochs: int = setting(4, count(1, 1000), "passes over each rollout", static=True)
    minibatches: int = setting(4, count(1, 2**20), "gradient updates in each pass", static=True)
    recurrent: bool = setting(False, flag, "a memory of the episode so far, as a GRU", static=True)
    normalise_obs: bool = setting(True, flag, "standardise observations by running statistics", static=True)
    normalise_rewards: bool = setting(True, flag, "divide rewards by the running size of the returns", static=True)

    def network_for(self, spec: Spec, space: Any, num_states: int | None, for_grad: bool) -> nn.Module:
        """The built-in network, for inputs from `space`."""
        raise NotImplementedError

    def completed(self, spec: Spec, params: Any, outputs: Any) -> Any:
        """The first weights, with any of the agent's own added. It may refuse the network's `outputs`."""
        return params

    def choose(self, key: jax.Array, state: RolloutState, outputs: Any, obs: Any, step: Any) -> tuple[Any, Any]:
        """The action for one observation's outputs, and anything that `loss` will need."""
        raise NotImplementedError

    def targets(self, state: RolloutState, outputs: Any, next_outputs: Any, steps: Transition) -> Any:
        """What `loss` aims at, for `[rollout, num_envs]` steps, from the outputs before any of them is learned."""
        raise NotImplementedError

    def loss(self, state: RolloutState, outputs: Any, steps: Transition, targets: Any) -> tuple[jax.Array, Any]:
        """The loss of a flat minibatch, and numbers to report."""
        raise NotImplementedError

    def values_from(self, state: RolloutState, outputs: Any, obs: Any) -> jax.Array:
        """`values`, from one observation's outputs."""
        raise NotImplementedError

    def check(self, spec: Spec) -> None:
        super().check(spec)
        size, what = (self.num_envs, "num_envs") if self.recurrent else (self._size, "num_envs * rollout")
        if size % self.minibatches:
            raise UsageError(f"minibatches, {self.minibatches}, must divide {what}, which is {size}")

    def initial_carry(self, spec: Spec) -> Any:
        return jnp.zeros(self.hidden[0], jnp.float32) if self.recurrent else None

    def init(self, key: jax.Array, spec: Spec) -> RolloutState:
        def moments(box: spaces.Box) -> Moments | None:
            return None if box.dtype == "bool" or spec.num_states else Moments.of_nothing(box.shape)

        obs_moments = list(map(moments, spaces.boxes(spec.observation))) if self.normalise_obs else None
        state = RolloutState(None, spec, obs_moments, Moments.of_nothing() if self.normalise_rewards else None)
        obs, carry = spaces.zeros(spec.observation), self.initial_carry(spec)
        inputs, memory = self._inputs(state, _batch_of(obs)), {}
        if self.recurrent:
            arguments = inputs, _batch_of(carry), jnp.zeros(1, bool)
            memory = {"memory": self._memory(spec).init(jax.random.fold_in(key, 1), *arguments)["params"]}
            inputs = _batch_of(carry)
        params = initialised(self._network(spec), key, inputs)
        weights = self.completed(spec, params["params"], applied(self._network(spec), params, inputs)[0])
        state = state.replace(params={**params, "params": {**weights, **memory}})

        def example() -> Transition:
            action, _, extras = self.decide(key, state, carry, obs, jnp.int32(0))
            return Transition(obs, action, jnp.float32(0), obs, jnp.bool_(False), jnp.bool_(False), extras)

        leading = self.rollout, self.num_envs
        steps = jax.tree.map(lambda leaf: jnp.zeros(leading + leaf.shape, leaf.dtype), jax.eval_shape(example))
        opt_state, zeros = self.optimizer_at(0).init(trained(state.params)), jnp.zeros(self.num_envs, jnp.float32)
        reports = dict.fromkeys(self.reported, jnp.float32(0))
        return state.replace(opt_state=opt_state, steps=steps, running_returns=zeros, reports=reports)

    def optimizer_at(self, step: Any) -> optax.GradientTransformation:
        """Adam treats every weight alike, and is quicker on one long vector."""
        return optax.flatten(super().optimizer_at(step)) if self.optimizer is optax.adam else super().optimizer_at(step)

    def learned(self, state: RolloutState) -> RolloutState:
        return RolloutState(state.params, state.spec, state.obs_moments, state.return_moments)

    def decide(self, key: jax.Array, state: RolloutState, carry: Any, obs: Any, step: Any) -> tuple[Any, Any, Extras]:
        outputs, later = self._for_one(state, carry, obs, jax.random.fold_in(key, 0))
        action, choice = self.choose(key, state, outputs, obs, step)
        return action, later, Extras(choice, carry, later)

    def act(self, key: jax.Array, state: RolloutState, obs: Any, step: jax.Array) -> Any:
        return self.decide(key, state, self.initial_carry(state.spec), obs, step)[0]

    def values(self, state: RolloutState, obs: Any) -> jax.Array:
        return self.values_from(state, self._for_one(state, self.initial_carry(state.spec), obs)[0], obs)

    def values_given(self, state: RolloutState, carry: Any, obs: Any) -> jax.Array:
        if not self.recurrent:
            return self.values(state, obs)
        return self.values_from(state, self._for_one(state, carry, obs)[0], obs)

    def exploit(self, key: jax.Array, state: RolloutState, obs: Any) -> Any:
        return self.values(state, obs) if state.spec.action else super().exploit(key, state, obs)

    def final_policy(self, state: RolloutState, obs: Any) -> jax.Array:
        return super().final_policy(state, obs)  # it says that `exploit` follows it

    def play(self, key: jax.Array, state: RolloutState, carry: Any, obs: Any) -> tuple[Any, Any]:
        if not self.recurrent:
            return super().play(key, state, carry, obs)
        outputs, carry = self._for_one(state, carry, obs)
        values = self.values_from(state, outputs, obs)
        return values if state.spec.action else values.argmax().astype(jnp.int32), carry

    def update(
        self, key: jax.Array, state: RolloutState, t: Transition, step: jax.Array
    ) -> tuple[RolloutState, dict[str, Any]]:
        place = lax.rem(lax.div(jnp.uint32(step), jnp.uint32(self.num_envs)), jnp.uint32(self.rollout))
        steps = jax.tree.map(lambda all, new: all.at[place].set(jnp.asarray(new, all.dtype)), state.steps, t)
        is_full = place == self.rollout - 1

        def learn(turn: jax.Array, rest: RolloutState) -> RolloutState:
            own_key, own_steps = kept_inside(turn, (key, steps))
            return self._learn(own_key, rest.replace(steps=own_steps), step).replace(steps=None)

        state = repeat_at_most(1, jnp.int32(0), jnp.int32(is_full), learn, state.replace(steps=None))
        return state.replace(steps=steps), {name: Weighted(value, is_full) for name, value in state.reports.items()}

    def _learn(self, key: jax.Array, state: RolloutState, step: jax.Array) -> RolloutState:
        state = self._with_returns_seen(state) if self.normalise_rewards else state
        steps = state.steps._replace(reward=state.steps.reward / state.reward_unit)
        flat, extras = _flat(steps), _flat(steps.extras)
        before = self._outputs(state, extras.carry, flat.obs), self._outputs(state, extras.next_carry, flat.next_obs)
        now, ahead = jax.tree.map(lambda x: x.reshape(self.rollout, -1, *x.shape[1:]), [each[0] for each in before])
        data = steps._replace(next_obs=None), self.targets(state, now, ahead, steps)

        def fit(fitting: tuple[Any, Any], draw: tuple[jax.Array, jax.Array]) -> tuple[tuple[Any, Any], Any]:
            (params, opt_state), (members, key) = fitting, draw
            if self.recurrent:
                carry, (batch, targets) = steps.extras.carry[0, members], _flat(_taken(data, members, axis=1))
            else:
                carry, (batch, targets) = None, _taken(_flat(data), members, axis=0)

            def loss(params: Any) -> tuple[jax.Array, Any]:
                current = state.replace(params=params)
                outputs, _, collections = self._outputs(current, carry, batch.obs, batch.ended, key, training=True)
                value, reports = self.loss(current, outputs, batch, targets)
                return value, (reports, collections)

            params, opt_state, (reports, collections) = self.descend(loss, params, opt_state, step)
            return (params | collections, opt_state), reports

        order_key, network_key = jax.random.split(key)
        orders = keys.permutations(order_key, self.epochs, self.num_envs if self.recurrent else self._size)
        updates = self.epochs * self.minibatches
        draws = orders.reshape(updates, -1), jax.random.split(network_key, updates)
        (params, opt_state), reports = lax.scan(fit, (state.params, state.opt_state), draws)
        reports = {name: jnp.float32(values.mean()) for name, values in reports.items()}
        # Only now, since the steps were taken, and so must be judged, under the old statistics.
        seen = zip(state.obs_moments or (), jax.tree.leaves(flat.obs), strict=False)
        obs_moments = state.obs_moments and [moments and moments.including(part) for moments, part in seen]
        return state.replace(params=params, opt_state=opt_state, obs_moments=obs_moments, reports=reports)

    def _with_returns_seen(self, state: RolloutState) -> RolloutState:
        def add(so_far: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            reward, ended = step
            total = jnp.float32(self.discount) * so_far + reward
            return jnp.where(ended, 0, total), total

        running, totals = lax.scan(add, state.running_returns, (state.steps.reward, state.steps.ended))
        return state.replace(running_returns=running, return_moments=state.return_moments.including(totals.ravel()))

    def _for_one(self, state: RolloutState, carry: Any, obs: Any, key: Any = None) -> tuple[Any, Any]:
        return jax.tree.map(lambda x: x[0], self._outputs(state, _batch_of(carry), _batch_of(obs), key=key)[:2])

    def _outputs(
        self, state: RolloutState, carry: Any, obs: Any, ended: Any = None, key: Any = None, training: bool = False
    ) -> tuple[Any, Any, Any]:
        """For a batch: the outputs, the memories, and the network's other collections. `Memory` has the shapes."""
        inputs, memories = self._inputs(state, obs), None
        if self.recurrent:
            ended = jnp.zeros(len(carry), bool) if ended is None else ended
            weights = {"params": state.params["params"]["memory"]}
            inputs = memories = self._memory(state.spec, training).apply(weights, inputs, carry, ended)
        network = self._network(state.spec, training)
        outputs, collections = applied(network, state.params, inputs, key=key, training=training)
        return outputs, memories, collections

    def _inputs(self, state: RolloutState, obs: Any) -> Any:
        if state.obs_moments is not None:
            parts, structure = jax.tree.flatten(obs)
            pairs = zip(state.obs_moments, parts, strict=True)
            obs = jax.tree.unflatten(structure, [m.standardised(part) if m else part for m, part in pairs])
        return self.inputs(state.spec, obs)

    def _network(self, spec: Spec, for_grad: bool = False) -> nn.Module:
        if self.network is not None:
            return self.network
        if self.recurrent:
            after = self.replace(hidden=self.hidden[1:] or self.hidden)
            return after.network_for(spec, spaces.Box(shape=self.hidden[:1]), None, for_grad)
        return self.network_for(spec, spec.observation, spec.num_states, for_grad)

    def _memory(self, spec: Spec, for_grad: bool = False) -> Memory:
        options = {"hidden": self.hidden[:1], "for_grad": for_grad}
        return Memory(self.built_in_network(spec.observation, spec.num_states, 3 * self.hidden[0], **options))

    @property
    def _size(self) -> int:
        return self.rollout * self.num_envs


def _batch_of(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], tree)


def _flat(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)


def _taken(tree: Any, members: jax.Array, axis: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.take(leaf, members, axis, mode="clip"), tree)
