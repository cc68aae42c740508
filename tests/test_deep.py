"""PPO, PQN and DQN's options, on small worlds whose answers are known."""

import functools

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import rljax
from bench.baselines.worlds import CueThenDelay
from rljax import Box, Spec, UsageError, agents, envs, plots, tables

KEY = jax.random.key(0)
SMALL = {"hidden": (16,), "num_envs": 8, "learning_rate": 0.01}
ROLLOUTS = SMALL | {"rollout": 8, "epochs": 2, "minibatches": 2}
REPLAY = SMALL | {"capacity": 500, "batch_size": 16, "warmup": 32, "target_period": 50}


class Steady(rljax.Env):
    """It pays 1 at each step, and `ends` at once or goes on."""

    ends: bool = False
    spec = Spec(2, obs_shape=(1,))

    def reset(self, key):
        return 0, jnp.ones(1)

    def step(self, key, state, action):
        return state, (jnp.ones(1), 1.0, self.ends)


class Shelf(rljax.Env):
    """Action a pays a, but one action is ruled out, and the wanted one is ruled in by a picture."""

    spec = Spec(3, obs={"action_mask": Box(shape=(3,), dtype=bool), "seen": {"image": Box(0, 1, (3, 3, 1))}})

    def reset(self, key):
        banned = jax.random.randint(key, (), 1, 3)
        return banned, {"action_mask": jnp.arange(3) != banned, "seen": {"image": jnp.ones((3, 3, 1))}}

    def step(self, key, state, action):
        return state, (self.reset(key)[1], action, True)


class Aim(rljax.Env):
    spec = Spec(obs=Box(999, 1001, (1,)), action=Box([0, -1], [10, 1]))

    def reset(self, key):
        return (1000 + jax.random.uniform(key, (1,), minval=-1),) * 2

    def step(self, key, state, action):
        return state, (state, -1000 * ((action[0] - 5 - 3 * (state[0] - 1000)) ** 2 / 25 - action[1]), True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [
        agents.PQN(**ROLLOUTS),
        agents.DQN(**REPLAY, distributional="quantile", atoms=5, dueling=True, double=True, noisy=True, n_step=2),
        agents.DQN(**REPLAY, distributional="categorical", lowest_value=0, highest_value=4, atoms=9, prioritised=True),
    ],
    ids=["pqn", "quantile", "categorical"],
)
def test_only_termination_stops_bootstrapping(agent):
    vary = {"env.ends": [False, True], "discount": [0.5], "learning_rate_end": [0], "learning_rate_steps": [6000]}
    result = rljax.sweep(Steady(time_limit=2), agent, vary=vary, steps=6000, eval_episodes=0)
    assert_allclose([result.agent(run).values([1.0]).max() for run in (0, 1)], [2, 1], atol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("agent", [agents.PPO(**ROLLOUTS), agents.PQN(**ROLLOUTS), agents.DQN(**REPLAY)], ids=type)
def test_dict_observations_and_masks_reach_a_loaded_agent(agent, tmp_path):
    rljax.sweep(Shelf(), agent, steps=2000, out=tmp_path)
    obs = {"action_mask": [[1, 1, 0], [1, 0, 1]], "seen": {"image": np.ones((2, 3, 3, 1))}}
    trained = rljax.load(tmp_path).agent(0)
    assert trained.act(obs).tolist() == [1, 2]
    for wrong, cause in [(obs | {"action_mask": [1, 1, 0]}, "same batch axis"), ([1, 2], "parts action_mask, seen")]:
        with pytest.raises(UsageError, match=cause):
            trained.act(wrong)


@pytest.mark.slow
def test_an_action_that_the_mask_rules_out_is_refused():
    class Stubborn(agents.DQN):
        def act(self, key, state, obs, step):
            return 2

    with pytest.raises(UsageError, match="an action that its state lacks"):
        rljax.train(KEY, Shelf(), Stubborn(**REPLAY), 16)


@pytest.mark.slow
def test_continuous_actions_are_learned_at_any_scale_and_keep_to_their_bounds(tmp_path):
    rljax.sweep(Aim(), agents.PPO(**ROLLOUTS | {"learning_rate": 3e-3, "num_envs": 32}), steps=40_000, out=tmp_path)
    actions = rljax.load(tmp_path).agent(0).act([[999.5], [1000.5]])
    assert_allclose(actions[:, 0], [3.5, 6.5], atol=0.6)
    assert_array_equal(actions[:, 1], 1)


@pytest.mark.parametrize("name", ["dqn", "pqn", "sarsa"])
def test_an_agent_that_cannot_take_the_actions_names_one_that_can(name):
    with pytest.raises(UsageError, match="continuous; use ppo"):
        rljax.sweep("pendulum", name, steps=100)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [agents.PPO, agents.PQN])
def test_only_a_recurrent_agent_remembers_a_cue(kind):
    agent = kind(**ROLLOUTS | {"learning_rate": 5e-3})
    result = rljax.sweep(
        CueThenDelay(delay=3), agent, vary={"recurrent": [False, True]}, steps=15_000, eval_episodes=200
    )
    assert abs(result.runs["greedy_return"][0]) < 0.25 and result.runs["greedy_return"][1] == 1
    trained = result.agent(1)
    for obs in ([[1, 0, 0], [0, 1, 0]], np.zeros((2, 3)), np.zeros((2, 3))):
        trained.act(obs)
    assert trained.values([[0, 0, 1]] * 2).argmax(axis=1).tolist() == [0, 1]
    assert trained.act([[0, 0, 1]] * 2).tolist() == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("budget", [{"steps": 2400}, {"episodes": 60}], ids=["steps", "episodes"])
@pytest.mark.parametrize(
    ("env", "agent"), [("cartpole", agents.PPO(**ROLLOUTS)), ("frozen-lake", "sarsa")], ids=["ppo", "sarsa"]
)
def test_an_evaluation_curve_changes_nothing_and_the_callback_gets_every_point(env, agent, budget):
    reports, sweep = [], functools.partial(rljax.sweep, env, agent, seeds=2, points=20, eval_episodes=16, **budget)
    plain, result = sweep(), sweep(eval_curve=True, callback=reports.append)
    pd.testing.assert_frame_equal(plain.runs, result.runs, check_exact=True)
    assert_allclose(result.curves["greedy_return"][:, -1], result.runs["greedy_return"])
    assert env != "cartpole" or result.curves["greedy_return"].min() >= 8
    points = pd.concat([report.curves for report in reports])
    for name, curve in result.curves.items():
        told = points[(points["curve"] == name) & (points["seed"] == 1)]
        assert_array_equal(told["x"], result.curve_x[~np.isnan(curve[1])])
        assert_allclose(told["value"], curve[1][~np.isnan(curve[1])], rtol=1e-5)


class Regularised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.Dropout(0.2)(nn.Dense(8)(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)), not train)
        return nn.Dense(2)(x + 0.01 * jax.random.normal(self.make_rng("jitter"), x.shape))


class AlwaysTraining(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(nn.Dropout(0.2, deterministic=False)(nn.Dense(8)(nn.BatchNorm(False, momentum=0.9)(x))))


@pytest.mark.slow
@pytest.mark.parametrize("network", [Regularised(), AlwaysTraining()], ids=type)
@pytest.mark.parametrize("agent", [agents.DQN(**REPLAY), agents.PQN(**ROLLOUTS, normalise_obs=False)], ids=type)
def test_dropout_batch_norm_and_random_keys_work(agent, network):
    agent = agent.replace(network=network, hidden=type(agent).hidden, discount=0.0)
    state, _ = rljax.train(KEY, Steady(), agent, 3000)
    assert_allclose(state.params["batch_stats"]["BatchNorm_0"]["mean"], 1, atol=1e-3)
    assert_allclose(agent.values(state, jnp.ones(1)), 1, atol=0.15)


@pytest.mark.slow
def test_a_users_own_targets_are_learned():
    class Munchausen(agents.DQN):
        def targets(self, online, target, batch, discount):
            bonus = 0.5 * tables.chosen(jax.nn.log_softmax(target(batch.obs)), batch.action)
            return (
                batch.reward + bonus + discount * ~batch.terminated * jax.nn.logsumexp(target(batch.next_obs), axis=1)
            )

    agent = Munchausen(**REPLAY, discount=0.5, epsilon=1.0, learning_rate_end=0.0, learning_rate_steps=6000)
    state, _ = rljax.train(KEY, Steady(), agent, 6000)
    assert_allclose(agent.values(state, jnp.ones(1)), 2, atol=0.05)  # q = 1 - ln(2) / 2 + (q + ln(2)) / 2


@pytest.mark.slow
def test_networks_and_optimisers_are_swept_under_labels(tmp_path):
    vary = {
        "network": {"plain": None, "mine": AlwaysTraining()},
        "optimizer": ["sgd", functools.partial(optax.adam, b1=0.5)],
    }
    result = rljax.sweep(Steady(), agents.DQN(capacity=64), vary=vary, steps=16, eval_episodes=0, out=tmp_path)
    assert rljax.load(tmp_path).configs[["network", "optimizer"]].to_numpy().tolist() == [
        [network, optimizer] for network in ("plain", "mine") for optimizer in ("sgd", "adam(b1=0.5)")
    ]
    assert "batch_stats" in result.agent(3).params and "batch_stats" not in result.agent(0).params


@pytest.mark.slow
def test_all_the_fractions_sweep_in_one_program():
    for agent in (agents.PPO(**ROLLOUTS), agents.PQN(**ROLLOUTS, epsilon=0.3)):
        first = {name: value for name, value in vars(agent).items() if isinstance(value, float)}
        configs = [first, {name: value / 2 for name, value in first.items()}]
        result = rljax.sweep("cartpole", agent, configs=configs, steps=640, eval_episodes=0)
        assert result.record["groups"] == [[0, 1]] and result.runs["mean_return"].nunique() == 2


def test_the_pendulum_is_gymnasiums():
    env, theirs, generator = envs.make("pendulum"), gymnasium.make("Pendulum-v1"), np.random.default_rng(0)
    theirs.reset(seed=0)
    step, truncated = jax.jit(env.step), []
    for action in np.float32(generator.uniform(-3, 3, (200, 1))):
        _, (obs, reward, terminated) = step(KEY, np.float32(theirs.unwrapped.state), action)
        expected = theirs.step(action)
        assert_allclose([*obs, reward, terminated], [*expected[0], *expected[1:3]], atol=2e-5)
        truncated.append(expected[3])
    view = envs.to_gymnasium(env)
    assert truncated.index(True) + 1 == env.time_limit
    assert (view.action_space, view.observation_space) == (theirs.action_space, theirs.observation_space)


@pytest.mark.parametrize("name", ["cartpole", "acrobot", "mountain-car", "pendulum"])
def test_a_gif_of_a_control_task_moves(name, tmp_path):
    seen = plots.episode_gif(envs.make(name), lambda obs: 0, tmp_path / "a.gif", max_steps=30)
    assert 5 < Image.open(tmp_path / "a.gif").n_frames <= len(seen) <= 31
