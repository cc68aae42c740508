"""Proximal policy optimisation (Schulman et al., 2017), for discrete and continuous actions."""

import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rljax import policies, policy_gradient, returns, spaces
from rljax.agents.deep.base import check_outputs
from rljax.agents.deep.rollouts import OnRollouts, RolloutState
from rljax.base.errors import UsageError
from rljax.base.transition import Transition
from rljax.protocol import Spec
from rljax.settings import number, positive, setting


class ActorAndCritic(nn.Module):
    actor: nn.Module
    critic: nn.Module

    def __call__(self, obs: Any) -> tuple[jax.Array, jax.Array]:
        return self.actor(obs), self.critic(obs)


class Choice(NamedTuple):
    draw: jax.Array
    """The action; a continuous one before it is stretched to its bounds and clipped."""
    log_prob: jax.Array


class PPO(OnRollouts):
    """An actor and a critic, whose policy moves only a little way from the one that gathered each rollout."""

    name = "ppo"
    estimates = "preferences"
    continuous = True
    reported = ("policy_loss", "value_loss", "entropy")
    learning_rate = 3e-4
    activation = "tanh"  # with relu, a critic of constant costs fears large observations, and the policy keeps still

    clip: float = setting(0.2, positive, "how far an action's probability may change, as a share, and still count")
    value_weight: float = setting(0.5, number(0), "weight of the critic's loss")
    entropy_weight: float = setting(0.01, number(0), "weight of the bonus for an undecided policy")

    def targets(self, state: RolloutState, outputs: Any, next_outputs: Any, t: Transition) -> Any:
        values, next_values = (each[1].reshape(t.reward.shape) for each in (outputs, next_outputs))
        advantages = returns.gae(t.reward, values, next_values, self.discount, self.trace_decay, *t.ends)
        return advantages, advantages + values

    def loss(self, state: RolloutState, outputs: Any, t: Transition, targets: Any) -> tuple[jax.Array, Any]:
        (advantages, wanted), choice = targets, t.extras.choice
        log_probs, entropy = _log_prob_and_entropy(state, outputs[0], t.obs, choice.draw)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        reports = {
            "policy_loss": policy_gradient.ppo_loss(log_probs, choice.log_prob, advantages, self.clip),
            "value_loss": jnp.mean((outputs[1].ravel() - wanted) ** 2) / 2,
            "entropy": entropy.mean(),
        }
        bonus = self.entropy_weight * reports["entropy"]
        return reports["policy_loss"] + self.value_weight * reports["value_loss"] - bonus, reports

    def choose(self, key: jax.Array, state: RolloutState, outputs: Any, obs: Any, step: Any) -> tuple[Any, Choice]:
        if box := state.spec.action:
            spread = jnp.exp(state.params["params"]["log_std"])
            draw = outputs[0] + spread * jax.random.normal(key, spread.shape, jnp.float32)
        else:
            draw = policies.softmax(key, state.spec.masked(obs, outputs[0]))
        choice = Choice(draw, _log_prob_and_entropy(state, outputs[0], obs, draw)[0])
        return _stretched(box, draw) if box else draw, choice

    def values_from(self, state: RolloutState, outputs: Any, obs: Any) -> jax.Array:
        box = state.spec.action
        return _stretched(box, outputs[0]) if box else state.spec.masked(obs, outputs[0])

    def network_for(self, spec: Spec, space: Any, num_states: int | None, for_grad: bool) -> nn.Module:
        actor = self.built_in_network(space, num_states, _actor_outputs(spec), for_grad=for_grad, undecided=True)
        return ActorAndCritic(actor, self.built_in_network(space, num_states, 1, for_grad=for_grad))

    def completed(self, spec: Spec, params: Any, outputs: Any) -> Any:
        if not isinstance(outputs, tuple | list) or len(outputs) != 2:
            raise UsageError("ppo's network must return a pair: the actions' logits or means, and the value")
        check_outputs(outputs[0], (_actor_outputs(spec),), "logits or means")
        check_outputs(outputs[1], (1,) * (jnp.ndim(outputs[1]) > 1), "values")
        return {**params, "log_std": jnp.full(_actor_outputs(spec), -0.5, jnp.float32)} if spec.action else params


def _log_prob_and_entropy(state: RolloutState, actor: jax.Array, obs: Any, draw: Any) -> tuple[jax.Array, jax.Array]:
    if state.spec.action:
        return policy_gradient.normal_terms(actor, state.params["params"]["log_std"], draw)
    return policy_gradient.softmax_terms(state.spec.masked(obs, actor), draw)


def _actor_outputs(spec: Spec) -> int:
    return math.prod(spec.action.shape) if spec.action else spec.num_actions


def _stretched(box: spaces.Box, draw: jax.Array) -> jax.Array:
    """From -1 and 1 to the bounds, where there are both."""
    low, high = box.bounds
    bounded = np.isfinite(low) & np.isfinite(high)
    low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
    return box.clip((high + low) / 2 + (high - low) / 2 * draw.reshape(box.shape))
