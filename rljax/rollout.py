"""Playing episodes with a fixed policy."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from rljax import keys
from rljax.episodes import Episode
from rljax.protocol import NO_TIME_LIMIT, Agent, Env

LONGEST_EPISODE = 10_000
"""Where an episode is cut if its environment has no time limit."""
_DRAWS = 1024


def episode_return(key: jax.Array, env: Env, policy: Callable[[jax.Array, Any], jax.Array]) -> jax.Array:
    """The undiscounted return of one episode of `policy(key, obs)`."""
    stream = keys.stream(keys.apart(key, env.noise_id))
    limit = jnp.where(env.time_limit == NO_TIME_LIMIT, LONGEST_EPISODE, env.time_limit)

    def step(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        episode, _ = loop
        action = policy(keys.key_at(stream, episode.length, 0), episode.obs)
        state, (obs, reward, terminated) = env.step(keys.key_at(stream, episode.length, 1), episode.state, action)
        return episode.after(state, obs, reward), jnp.asarray(terminated, bool)

    first = Episode.begun(env, keys.key_at(stream, 0, 2)), jnp.bool_(False)
    return lax.while_loop(lambda loop: (loop[0].length < limit) & ~loop[1], step, first)[0].reward


def played_policy(agent: Agent, state: Any, num_states: int, num_actions: int) -> jax.Array:
    """`[S, A]` weights of the actions that `agent.exploit` takes: flags, if the agent is simply greedy.

    They are counted from many calls if the agent has an `exploit` of its own and no `final_policy` to go with it.
    """
    owner = next(cls for cls in type(agent).__mro__ if {"exploit", "final_policy"} & vars(cls).keys())
    if "final_policy" in vars(owner):
        probabilities = jax.vmap(lambda obs: agent.final_policy(state, obs))(jnp.arange(num_states))
        return probabilities > 0 if owner is Agent else probabilities.astype(jnp.float32)

    def counts(obs: jax.Array) -> jax.Array:
        def draw(number: jax.Array, counts: jax.Array) -> jax.Array:
            action = agent.exploit(keys.key_at(stream, number, obs), state, obs)
            return counts + (jnp.arange(num_actions) == action)

        return lax.fori_loop(0, _DRAWS, draw, jnp.zeros(num_actions, jnp.float32))

    stream = keys.stream(jax.random.key(0))
    return jax.vmap(counts)(jnp.arange(num_states))
