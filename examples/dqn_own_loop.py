"""Replay and the DQN loss inside a researcher's own loop: learning a grid offline, from random steps."""

import jax
import jax.numpy as jnp
import optax

from rljax import Transition, dqn, envs, networks, replay

env = envs.make("lecture-grid")
network, optimizer = networks.MLP(num_actions=4, hidden=(32,), num_states=6), optax.adam(3e-3)


def random_step(key):
    state_key, action_key, step_key = jax.random.split(key, 3)
    state, action = jax.random.choice(state_key, jnp.array([0, 1, 3, 4])), jax.random.randint(action_key, (), 0, 4)
    _, (obs, reward, terminated) = env.step(step_key, state, action)
    return Transition(state, action, reward, obs, terminated)


def step(carry, key):
    params, target, opt_state, buffer = carry
    collect_key, sample_key = jax.random.split(key)
    buffer = replay.add(buffer, jax.vmap(random_step)(jax.random.split(collect_key, 4)))
    batch = replay.sample(sample_key, buffer, batch_size=32)
    grads, _ = jax.grad(dqn.loss, has_aux=True)(params, target, network.apply, batch, discount=0.9)
    changes, opt_state = optimizer.update(grads, opt_state)
    params = optax.apply_updates(params, changes)
    return (params, optax.incremental_update(params, target, 0.05), opt_state, buffer), None


@jax.jit
def train(key):
    params = network.init(key, jnp.zeros(1, int))
    start = params, params, optimizer.init(params), replay.init(random_step(key), capacity=1000)
    return jax.lax.scan(step, start, jax.random.split(key, 3000))[0][0]


print(f"The start is worth {network.apply(train(jax.random.key(0)), jnp.array([3])).max():.2f}; exactly, 8.1")
