"""Each update function alone, by batch size: `vmap` inside a `scan` over given transitions."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rljax import Transition, dqn, models, monte_carlo, n_step, networks, policy_gradient, td, traces
from rljax.base.timing import Side

STATES, MANY_STATES, ACTIONS, ALPHA, GAMMA = 48, 10_000, 4, 0.1, 0.99


def cases(states=STATES):
    """For each function: its table, and how one transition changes it."""
    q, v = np.zeros((states, ACTIONS), np.float32), np.zeros(states, np.float32)
    episodic, traced, uniform = monte_carlo.EpisodicTable.of, traces.TracedTable.of, jnp.full(ACTIONS, 0.25)

    def window(t):
        return jax.tree.map(lambda leaf: jnp.stack([leaf] * 4), t)

    return {
        "td0": (v, lambda v, t: td.td0_update(v, t, ALPHA, GAMMA)),
        "sarsa": (q, lambda q, t: td.sarsa_update(q, t, t.action, ALPHA, GAMMA)),
        "q_learning": (q, lambda q, t: td.q_learning_update(q, t, ALPHA, GAMMA)),
        "expected_sarsa": (q, lambda q, t: td.expected_sarsa_update(q, t, uniform, ALPHA, GAMMA)),
        "double_q": (np.stack([q, q], 1), lambda q, t: td.double_q_update(q, t, t.action & 1, ALPHA, GAMMA)),
        "n_step_sarsa": (q, lambda q, t: n_step.sarsa_update(q, window(t), t.action, ALPHA, GAMMA)),
        "td_lambda": (traced(v), lambda v, t: traces.td_lambda_update(v, t, ALPHA, GAMMA, 0.9)),
        "sarsa_lambda": (traced(q), lambda q, t: traces.sarsa_lambda_update(q, t, t.action, ALPHA, GAMMA, 0.9, True)),
        "monte_carlo": (episodic(v), lambda v, t: monte_carlo.update(v, t, ALPHA, GAMMA)),
        "reinforce": (
            (episodic(q), episodic(v)),
            lambda s, t: (policy_gradient.reinforce_update(*s, t, ALPHA, GAMMA), s[1]),
        ),
        "actor_critic": ((q, v), lambda s, t: policy_gradient.actor_critic_update(*s, t, ALPHA, ALPHA, GAMMA)),
        "model_observe": (models.Model.empty(states, ACTIONS, 3), models.Model.observe),
    }


def transitions(turns, batch, states=STATES):
    generator = np.random.default_rng(0)
    obs, action = (generator.integers(size, size=(turns, batch), dtype=np.int32) for size in (states, ACTIONS))
    return jax.device_put(Transition(obs, action, np.float32(action) - 1, (obs + action) % states, obs == 0, obs == 1))


def scanned(update, state, steps, repeats=3):
    loop = jax.jit(lambda state, steps: jax.lax.scan(lambda state, t: (update(state, t), None), state, steps)[0])
    return Side(lambda: loop(state, steps), steps.reward.size, repeats)


def dqn_side(batch, turns):
    network, optimizer, steps = networks.MLP(ACTIONS), optax.adam(1e-3), transitions(turns, batch)
    obs = jax.random.normal(jax.random.key(0), (turns, batch, 4))
    params = network.init(jax.random.key(1), obs[0])

    def update(state, t):
        return dqn.update(state[0], params, state[1], network.apply, optimizer, t, GAMMA)[:2]

    return scanned(update, (params, optimizer.init(params)), steps._replace(obs=obs, next_obs=obs[::-1]))._replace(
        work=turns
    )


def run(report):
    for batch in (1, 64, 4096):
        with_few_states(report, batch)
    for batch in (1, 64):
        report.race(f"batch {batch}, {MANY_STATES:,} states", update_sides(batch, 4096, MANY_STATES))


def with_few_states(report, batch):
    sides = update_sides(batch, int(np.clip(2_000_000 // batch, 200, 100_000)), STATES)
    report.race(f"batch {batch}", sides | {"dqn gradient steps": dqn_side(batch, 200)})


def update_sides(batch, turns, states):
    steps, sides = transitions(turns, batch, states), {}
    for name, (table, update) in cases(states).items():
        tables = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (batch, *leaf.shape)), table)
        sides[name] = scanned(jax.vmap(update), tables, steps)
    return sides
