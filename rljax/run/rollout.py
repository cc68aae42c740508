"""Playing episodes with a fixed policy."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from rljax.base.trees import strongly_typed
from rljax.compiler import keys
from rljax.protocol import NO_TIME_LIMIT, Agent, Env, defined_later
from rljax.run import checks
from rljax.run.curves import ordered_sum
from rljax.run.episodes import Episode, Step

EVAL_EPISODES = 16
LONGEST_EPISODE = 10_000
"""Where an episode is cut if its environment has no time limit."""
_DRAWS = 1024


def greedy_return(key: jax.Array, env: Env, agent: Agent, state: Any, episodes: int) -> jax.Array:
    """The mean return of the final policy, on episodes that depend on the run's `key` and on nothing else."""

    def play(key: jax.Array, carry: Any, obs: Any) -> tuple[jax.Array, Any]:
        action, later = agent.play(key, state, carry, obs)
        return checks.action_of(agent, env.spec, action), checks.like(later, carry)

    def one(key: jax.Array) -> jax.Array:
        return _played(key, env, play, strongly_typed(agent.initial_carry(env.spec)))

    each = jax.random.split(jax.random.fold_in(key, 2), episodes)
    return ordered_sum(jax.vmap(one)(each) if agent.has_network else lax.map(one, each)) / episodes


def episode_return(key: jax.Array, env: Env, policy: Callable[[jax.Array, Any], jax.Array]) -> jax.Array:
    """The undiscounted return of one episode of `policy(key, obs)`."""
    return _played(
        key, env, lambda key, _, obs: (jnp.asarray(policy(key, obs), env.spec.any_action().dtype), None), None
    )


def _played(key: jax.Array, env: Env, play: Callable[..., tuple[jax.Array, Any]], carry: Any) -> jax.Array:
    stream = keys.stream(keys.apart(key, env.noise_id))
    limit = jnp.where(env.time_limit == NO_TIME_LIMIT, LONGEST_EPISODE, env.time_limit)

    def step(last: Step) -> Step:
        episode = last.episode
        action, carry = keys.given_to(play, keys.key_at(stream, episode.length, 0), episode.carry, episode.obs)
        return episode._replace(carry=carry).step(env, keys.key_at(stream, episode.length, 1), action)

    episode, noted = Episode.first(env, keys.key_at(stream, 0, 2))
    first = Step(episode._replace(carry=carry), jnp.float32(0), jnp.bool_(False), noted)
    return lax.while_loop(lambda last: (last.episode.length < limit) & ~last.terminated, step, first).episode.reward


def played_policy(agent: Agent, state: Any, num_states: int, num_actions: int) -> jax.Array:
    """`[S, A]` weights of the actions that `agent.exploit` takes: flags, if the agent is simply greedy.

    They are counted from many calls if the agent has an `exploit` of its own and no `final_policy` to go with it.
    """
    if not defined_later(agent, ("exploit",), "final_policy"):
        probabilities = jax.vmap(lambda obs: agent.final_policy(state, obs))(jnp.arange(num_states))
        return (
            probabilities > 0 if type(agent).final_policy is Agent.final_policy else probabilities.astype(jnp.float32)
        )

    def counts(obs: jax.Array) -> jax.Array:
        def draw(number: jax.Array, counts: jax.Array) -> jax.Array:
            action = keys.given_to(agent.exploit, keys.key_at(stream, number, obs), state, obs)
            return counts + (jnp.arange(num_actions) == action)

        return lax.fori_loop(0, _DRAWS, draw, jnp.zeros(num_actions, jnp.float32))

    stream = keys.stream(jax.random.key(0))
    return jax.vmap(counts)(jnp.arange(num_states))
