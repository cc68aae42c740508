"""Other libraries' environments, against the installed packages."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import rljax
from rljax import UsageError, agents, envs

gymnax = pytest.importorskip("gymnax", minversion="1.1", reason="gymnax does not install beside the newest JAX")
pytest.importorskip("gymnax.wrappers")


@pytest.mark.parametrize("name", ["CartPole-v1", "Breakout-MinAtar"])
def test_a_step_gives_the_real_last_observation(name):
    env, (theirs, params), key = envs.make(f"gymnax:{name}"), gymnax.make(name), jax.random.key(0)
    (state, _), step, terminated = env.reset(key), jax.jit(env.step), False
    while not terminated:
        reset_obs, _, their_reward, their_end, _, info = theirs.step(key, state, 1, params)
        state, (obs, reward, terminated) = step(key, state, 1)
        assert_allclose(np.float32(obs), info["final_observation"], atol=1e-6)
        assert (reward, terminated) == (their_reward, their_end)
    assert not np.allclose(obs, reset_obs)


def test_a_time_limit_reaches_replay_as_truncation():
    agent = agents.DQN(num_envs=1, capacity=64, hidden=(4,))
    state, _ = rljax.train(jax.random.key(0), envs.make("gymnax:MountainCar-v0", time_limit=4), agent, steps=8)
    stored = rljax.replay.take(state.buffer, np.arange(8))
    assert stored.truncated.tolist() == [False, False, False, True] * 2
    assert not stored.terminated.any()


def test_minatar_sweeps():
    agent = agents.DQN(hidden=(8,), capacity=200, batch_size=8, warmup=100)
    result = rljax.sweep("gymnax:Breakout-MinAtar", agent, steps=400, eval_episodes=2)
    assert result.runs["episodes"][0] > 0
    assert result.agent(0).values(np.zeros((10, 10, 4))).shape == (3,)


def test_parameters_are_settings_and_bad_names_are_refused():
    assert envs.make("gymnax:CartPole-v1", gravity=3).gravity == 3
    with pytest.raises(UsageError, match="Breakout-MinAtar"):
        envs.make("gymnax:Breakout")


@pytest.mark.slow
def test_continuous_actions_and_whole_parameters():
    assert envs.make("gymnax:Pendulum-v1", max_torque=3).spec.action == rljax.Box(-3, 3, (1,))
    world = gymnax.environments.bsuite.MemoryChain()
    env = envs.from_gymnax(world, world.default_params.replace(memory_length=2))
    agent = agents.PPO(hidden=4, num_envs=2, rollout=2, epochs=1, minibatches=1)
    result = rljax.sweep(env, agent, vary={"env.memory_length": [2, 6]}, steps=420, eval_episodes=0)
    assert result.runs["mean_length"].tolist() == [3, 7]


class OldStyle(gymnax.environments.classic_control.MountainCar):
    def step_env(self, key, state, action, params):
        obs, state, reward, ended, info = super().step_env(key, state, action, params)
        return obs, state, reward, ended | (state.time >= params.max_steps_in_episode), info


def stored(env, steps):
    agent = agents.DQN(num_envs=1, capacity=steps, batch_size=1, hidden=(4,), epsilon=1.0)
    return rljax.replay.take(rljax.train(jax.random.key(0), env, agent, steps=steps)[0].buffer, np.arange(steps))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["old-style", "navix:Navix-Empty-8x8-v0", "jumanji:Maze-v0"])
def test_both_flags_survive_every_adapter(name):
    if name != "old-style":
        pytest.importorskip(name.partition(":")[0])
    env = envs.from_gymnax(OldStyle(), time_limit=2) if name == "old-style" else envs.make(name, time_limit=2)
    steps = stored(env, 4)
    assert steps.truncated.tolist() == [0, 1, 0, 1] and not steps.terminated.any()


def test_a_wrapper_is_not_bypassed():
    with pytest.raises(UsageError, match="must itself define"):
        envs.from_gymnax(gymnax.wrappers.LogWrapper(gymnax.make("CartPole-v1")[0]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["navix:Navix-Empty-5x5-v0", "jumanji:Snake-v1", "jumanji:Knapsack-v1"])
def test_an_episode_is_the_librarys_own(name):
    library, task = name.split(":")
    env, theirs, key = envs.make(name), pytest.importorskip(library).make(task), jax.random.key(1)
    (state, obs), step, their_step = env.reset(key), jax.jit(env.step), jax.jit(theirs.step)
    theirs, ended = theirs.reset(jax.random.bits(key, (2,))), False
    for action in [2, 2, 1, 2, 2] if library == "navix" else [1] * 20:
        assert not ended
        state, (obs, reward, ended) = step(key, state, action)
        if library == "navix":
            last = theirs = their_step(theirs, action)
            assert_allclose(obs[..., :11].argmax(axis=-1), last.observation[..., 0])
            assert obs.sum() == 3 * 25
        else:
            _, last = theirs = their_step(theirs[0], action)
            jax.tree.map(assert_allclose, obs, last.observation._asdict())
        assert reward == last.reward and ended == (last.is_termination() if library == "navix" else last.last())
        if ended:
            break
    assert ended


@pytest.mark.slow
def test_a_jumanji_task_is_played_within_its_mask(tmp_path):
    pytest.importorskip("jumanji")
    agent = agents.PPO(hidden=8, num_envs=2, rollout=8, epochs=1, minibatches=1)
    assert rljax.sweep("jumanji:Knapsack-v1", agent, steps=200, out=tmp_path).runs["mean_length"][0] > 15
    with pytest.raises(UsageError, match="several numbers"):
        envs.make("jumanji:Minesweeper-v0")


def test_a_gif_of_minatar(tmp_path):
    assert len(rljax.plots.episode_gif(envs.make("gymnax:Breakout-MinAtar"), lambda obs: 0, tmp_path / "a.gif")) > 3
