"""DQN by the PureJaxRL recipe (gymnax, flashbax and optax under `vmap`), and rejax as installed."""

from concurrent.futures import ThreadPoolExecutor

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

ENVS, BATCH, CAPACITY, WARMUP, TARGET_PERIOD, RATE, RAMP = 8, 64, 50_000, 64, 500, 5e-4, 20_000


class Network(nn.Module):
    """For MinAtar, with a convolution first."""

    actions: int

    @nn.compact
    def __call__(self, x):
        if x.ndim == 4:
            x = nn.relu(nn.Conv(16, (3, 3), padding="VALID")(x)).reshape(len(x), -1)
        return nn.Dense(self.actions)(nn.relu(nn.Dense(64)(nn.relu(nn.Dense(64)(x)))))


def recipe(runs, steps, threads=1, task="CartPole-v1"):
    """A call that trains, with one update after each step of the 8 environments. `threads` splits the runs by hand."""
    return batched(recipe_run(steps, task), runs, threads)


def recipe_run(steps, task="CartPole-v1"):
    import flashbax
    import gymnax

    env, physics = gymnax.make(task)
    network, optimizer, epsilon = Network(env.num_actions), optax.adam(RATE), optax.linear_schedule(1.0, 0.1, RAMP)
    buffer = flashbax.make_flat_buffer(CAPACITY, BATCH, BATCH, add_batch_size=ENVS)

    def learn(key, params, target, moments, stored):
        now, following = buffer.sample(stored, key).experience
        y = now["reward"] + 0.99 * (1 - now["done"]) * network.apply(target, following["obs"]).max(axis=-1)

        def loss(params):
            q = jnp.take_along_axis(network.apply(params, now["obs"]), now["action"][:, None], axis=-1)[:, 0]
            return jnp.mean((q - y) ** 2)

        changes, moments = optimizer.update(jax.grad(loss)(params), moments)
        return optax.apply_updates(params, changes), moments

    def step(carry, time):
        key, params, target, moments, stored, state, obs, earned = carry
        key, coin_key, action_key, env_key, learn_key = jax.random.split(key, 5)
        explore = jax.random.uniform(coin_key, (ENVS,)) < epsilon(time)
        action = jnp.where(
            explore, jax.random.randint(action_key, (ENVS,), 0, env.num_actions), network.apply(params, obs).argmax(-1)
        )
        stepped = jax.vmap(env.step, (0, 0, 0, None))(jax.random.split(env_key, ENVS), state, action, physics)
        after, state, reward, *flags, _ = stepped
        done = flags[0] | flags[-1]  # one flag in old gymnax, two in new
        stored = buffer.add(stored, {"obs": obs, "action": action, "reward": reward, "done": done})
        # `time` is not batched, so these stay real branches.
        params, moments = jax.lax.cond(
            time > WARMUP, lambda: learn(learn_key, params, target, moments, stored), lambda: (params, moments)
        )
        target = jax.lax.cond(time % TARGET_PERIOD < ENVS, lambda: params, lambda: target)
        earned += reward
        return (key, params, target, moments, stored, state, after, earned * ~done), ((earned * done).sum(), done.sum())

    def train(key):
        key, init_key, env_key = jax.random.split(key, 3)
        obs, state = jax.vmap(env.reset, (0, None))(jax.random.split(env_key, ENVS), physics)
        params = network.init(init_key, obs)
        stored = buffer.init(
            {"obs": obs[0], "action": jnp.int32(0), "reward": jnp.float32(0), "done": jnp.bool_(False)}
        )
        carry = key, params, params, optimizer.init(params), stored, state, obs, jnp.zeros(ENVS)
        carry, curves = jax.lax.scan(step, carry, jnp.arange(ENVS, steps + 1, ENVS))
        return carry[1], curves

    return train


def rejax_dqn(runs, steps):
    import rejax

    algorithm = rejax.DQN.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "relu"},
        num_envs=ENVS,
        batch_size=BATCH,
        buffer_size=CAPACITY,
        fill_buffer=WARMUP - ENVS - 1,
        target_update_freq=TARGET_PERIOD,
        learning_rate=RATE,
        ddqn=False,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: 0)
    return batched(lambda key: algorithm.train(key)[0].q_ts.params, runs, 1)


def batched(train, runs, threads):
    keys = jax.random.split(jax.random.key(0), runs)
    program = jax.jit(train if runs == 1 else jax.vmap(train))
    shares = [keys[0]] if runs == 1 else list(keys.reshape(threads, -1))

    def call():
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda share: jax.block_until_ready(program(share)), shares))

    return call
