"""The pure functions inside a researcher's own loop: Q-learning with a bonus for rarely tried actions."""

import jax
import jax.numpy as jnp

from rljax import Transition, envs, planning, policies, td

env = envs.make("dyna-maze")
mdp = env.mdp()


def train(key, bonus):
    def step(carry, key):
        q, visits, state = carry
        act_key, step_key, reset_key = jax.random.split(key, 3)
        action = policies.epsilon_greedy(act_key, q[state] + bonus / jnp.sqrt(1 + visits[state]), epsilon=0.05)
        next_state, (obs, reward, terminated) = env.step(step_key, state, action)
        q = td.q_learning_update(q, Transition(state, action, reward, obs, terminated), step_size=0.5, discount=0.95)
        next_state = jnp.where(terminated, env.reset(reset_key)[0], next_state)
        return (q, visits.at[state, action].add(1), next_state), None

    table = jnp.zeros((mdp.num_states, mdp.num_actions))
    (q, _, _), _ = jax.lax.scan(step, (table, table, env.reset(key)[0]), jax.random.split(key, 10_000))
    return planning.policy_evaluation(mdp, policies.greedy_probs(q), discount=0.95).start_value


bonuses, keys = jnp.array([0.0, 0.1, 1.0]), jax.random.split(jax.random.key(0), 64)
values = jax.jit(jax.vmap(jax.vmap(train, (0, None)), (None, 0)))(keys, bonuses)
for bonus, value in zip(bonuses, values.mean(axis=1), strict=True):
    print(f"bonus {bonus:g}: the greedy policy is worth {value:.3f}, of a possible 0.513")
