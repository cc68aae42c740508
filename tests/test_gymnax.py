import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import rljax
from rljax import UsageError, agents, envs

gymnax = pytest.importorskip("gymnax", minversion="1.1", reason="gymnax does not install beside the newest JAX")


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
    with pytest.raises(UsageError, match="continuous actions"):
        envs.make("gymnax:Pendulum-v1")
    with pytest.raises(UsageError, match="Breakout-MinAtar"):
        envs.make("gymnax:Breakout")
