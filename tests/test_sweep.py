import os
import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import references
from numpy.testing import assert_allclose, assert_array_equal

import rljax
from rljax import MDP, UsageError, agents, envs, planning
from rljax.compiler import cpu
from rljax.engine.exact import answers
from rljax.engine.plan.design import Options, make_design

GRIDS = [envs.gridworld(["S..", ".#.", "..G"]), envs.gridworld(["S...H", ".#...", "...#G"], step_reward=-0.1)]
SETTINGS = {"vary": {"step_size": [0.1, 0.5], "env.slip": [0.0, 0.2]}, "seeds": 5, "steps": 1500}


@pytest.fixture(scope="module")
def result():
    return rljax.sweep(GRIDS, "q-learning", **SETTINGS)


def test_runs_are_labelled(result):
    assert list(result.runs.columns[:7]) == ["env", "agent", "seed", "step_size", "env.slip", "steps", "episodes"]
    assert result.runs.iloc[27, :6].tolist() == ["grid#1", "q-learning", 2, 0.1, 0.2, 1500]
    assert len(result.record["groups"]) == 1
    assert result.curve_x[[0, -1]].tolist() == [15, 1500]


@pytest.mark.parametrize("run", [7, 38])
def test_a_run_in_a_batch_of_mixed_sizes_equals_that_run_alone(result, run):
    row = result.runs.iloc[run]
    env, agent = GRIDS[run // 20].replace(slip=row["env.slip"]), agents.QLearning(step_size=row["step_size"])
    state, metrics = rljax.train(jax.random.key(row["seed"]), env, agent, steps=1500)
    assert_array_equal(result.agent(run).q, state.q)
    assert_array_equal(result.curves["return"][run], metrics.curves["return"])
    assert (row["episodes"], row["mean_return"], row["final_return"]) == metrics[1:4]


def test_regret_and_q_error_equal_numpy(result):
    for run in (0, 6, 21, 39):
        env, q = GRIDS[run // 20].replace(slip=result.runs["env.slip"][run]), result.agent(run).q
        table = references.outcomes_of(env.mdp())
        best, floor = references.optimal_q(table, 0.99), [cell in "S." for cell in "".join(env.rows())]
        regret = best[0].max() - references.policy_values(table, references.greedy(q), 0.99)[0]
        assert result.runs["regret"][run] == pytest.approx(regret, abs=1e-5)
        assert result.runs["q_error"][run] == pytest.approx(np.sqrt(np.mean((q - best)[floor] ** 2)), rel=1e-4)


def test_regret_in_a_large_world_and_as_a_curve():
    env, agent = envs.make("four-rooms", slip=0.1), agents.ActorCritic(step_size=0.5, value_step_size=0.5)
    result = rljax.sweep(env, agent, steps=4000, points=10, regret_curve=True)
    table = references.outcomes_of(env.mdp())
    for point, steps in ((4, 2000), (9, 4000)):
        preferences = np.asarray(rljax.train(jax.random.key(0), env, agent, steps=steps)[0].preferences)
        regret = references.optimal_q(table, 0.99).max(axis=1) - references.policy_values(
            table, references.greedy(preferences), 0.99
        )
        assert result.curves["regret"][0, point] == pytest.approx(regret[14], abs=1e-5)
    assert result.runs["regret"][0] == result.curves["regret"][0, -1]
    assert result.runs["q_error"].isna().all()


def test_small_blocks_give_the_same_results(result):
    reports = []
    found = rljax.sweep(GRIDS, "q-learning", **SETTINGS, max_memory="400KiB", callback=reports.append)
    sizes = [len(report.runs) for report in reports if report.runs["finished"].all()]
    assert sum(sizes) == len(result.runs) and len(sizes) > 4 and max(sizes) <= 10
    pd.testing.assert_frame_equal(found.runs, result.runs, check_exact=True)


def test_new_values_compile_nothing_and_each_mdp_is_solved_once(result, monkeypatch):
    compiled, solved, optimise = [], [], answers._optimise
    monkeypatch.setattr(
        answers, "_optimise", lambda problems, size: solved.extend(problems) or optimise(problems, size)
    )

    def listener(event, seconds, **_):
        compiled.extend([event] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listener)
    kernels = cpu._machine_code.cache_info().misses
    try:
        vary = {"epsilon": [0, 1], "env.slip": [0.3, 1]}
        rljax.sweep(GRIDS, agents.QLearning(discount=0.9), vary=vary, seeds=5, steps=700)
        assert not compiled and cpu._machine_code.cache_info().misses == kernels > 0
        jax.jit(lambda x: x + os.getpid())(1)
        assert compiled  # so the listener hears
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    assert len(solved) == 4


def test_a_callback_sees_every_run_finish(result):
    reports = []
    rljax.sweep(GRIDS, "q-learning", **SETTINGS, callback=reports.append)
    seen = pd.concat(report.runs for report in reports).query("finished").sort_index()
    assert reports[-1].fraction == 1
    assert seen["episodes"].tolist() == result.runs["episodes"].tolist()


def test_a_time_limit_is_not_learned_as_an_end():
    env = envs.gridworld(["SSSSG"], step_reward=-1, time_limit=2)
    result = rljax.sweep(env, agents.QLearning(epsilon=1.0, step_size=0.5), steps=20_000)
    assert result.runs["q_error"][0] < 1e-4
    assert result.agent(0).q[0, 1] == pytest.approx(-1 - 0.99 - 0.99**2 + 0.99**3, abs=1e-4)


@pytest.mark.slow
def test_an_episode_budget_stops_each_run_at_its_own_last_episode():
    result = rljax.sweep("lecture-grid", "sarsa", seeds=6, episodes=25, exact=False)
    assert result.runs["steps"].nunique() > 1
    for seed in (0, 5):
        state, metrics = rljax.train(
            jax.random.key(seed), envs.make("lecture-grid"), agents.Sarsa(), int(result.runs["steps"][seed]), points=10
        )
        assert_array_equal(result.agent(seed).q, state.q)
        assert (metrics.episodes, metrics.mean_return) == (25, result.runs["mean_return"][seed])
    assert_allclose(result.runs["final_return"], result.curves["return"][:, -2:].mean(axis=1))


class Ticker(rljax.Env):
    """A user's world, with a key in its state. It pays 1 a step."""

    period: int = 7

    @property
    def spec(self):
        return rljax.Spec(num_actions=2, obs_shape=(1,))

    def reset(self, key):
        return (0, key), jnp.zeros(1)

    def step(self, key, state, action):
        return (state[0] + 1, key), (jax.random.normal(key, (1,)), 1.0, state[0] + 1 >= self.period)


class Counter(rljax.Agent):
    """A user's agent, which reports the step."""

    def init(self, key, spec):
        return jnp.float32(0)

    def act(self, key, state, obs, step):
        return 0

    def update(self, key, state, transition, step):
        return state, {"step": step}

    def values(self, state, obs):
        return jnp.zeros(2)


def test_a_users_own_world_and_agent_sweep():
    result = rljax.sweep(Ticker(), Counter(), vary={"env.period": [4, 25, 1000]}, steps=100, points=10)
    assert_array_equal(
        result.runs[["episodes", "mean_return", "greedy_return"]], [[25, 4, 4], [4, 25, 25], [0, np.nan, 1000]]
    )
    assert_array_equal(result.curves["return"][1, :5], [np.nan, np.nan, 25, np.nan, 25])
    assert_allclose(result.curves["step"][0], np.arange(4.5, 100, 10))


@pytest.mark.slow
def test_totals_are_right_past_the_reach_of_float32():
    steps = 10 * (2**24 + 1001)
    _, metrics = rljax.train(jax.random.key(0), Ticker(period=1), Counter(), steps, points=10)
    assert (metrics.steps, metrics.episodes, metrics.mean_return) == (steps, steps, pytest.approx(1))
    assert metrics.curves["episodes"].tolist() == [steps // 10] * 10


@pytest.mark.slow
def test_a_taxi_policy_earns_its_reported_return_in_gymnasium():
    agent = agents.QLearning(step_size=1.0)
    result = rljax.sweep("gymnasium:Taxi-v4", agent, steps=300_000, eval_episodes=500)
    policy, env, earned = result.agent(0), gymnasium.make("Taxi-v4"), np.zeros(300)
    for seed in range(300):
        (obs, _), ends = env.reset(seed=seed), []
        while not any(ends):
            obs, reward, *ends, _ = env.step(policy(obs))
            earned[seed] += reward
    assert earned.mean() == pytest.approx(result.runs["greedy_return"][0], abs=0.6)
    assert earned.mean() > 7 and result.runs["regret"][0] < 0.05


def test_td_predicts_a_given_policy():
    env = envs.make("lecture-grid", slip=0.2)
    policy = planning.solve(env, 0.9).policy.argmax(axis=1).tolist()
    result = rljax.sweep(env, agents.TD(policy=policy, discount=0.9, step_size=0.002), steps=300_000)
    expected = references.policy_values(references.outcomes_of(env.mdp()), np.eye(4)[policy], 0.9)
    assert_allclose(result.agent(0).v, expected, atol=0.3)
    assert result.runs["value_error"][0] == pytest.approx(
        np.sqrt(np.sum((result.agent(0).v - expected) ** 2) / 4), rel=1e-3
    )


def test_a_setting_applies_only_to_the_agents_that_have_it():
    options = Options(10, None, None, True, False, None, True)
    design = make_design(
        "maze", ["sarsa", "dyna-q"], {"planning_steps": [1, 2, 2.0]}, [{}, {"epsilon": 0.3}], 1, options
    )
    assert design.labels["planning_steps"] == [None, None, 1, 2, 1, 2]
    assert design.labels["epsilon"] == [0.1, 0.3, 0.1, 0.1, 0.3, 0.3]


ENDLESS = envs.from_mdp(MDP.from_outcomes([[[(1, 0, 1, False)]]]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": "clif-walking"}, "did you mean 'cliff-walking'"),
        ({"agent": "qlearning"}, "did you mean 'q-learning'"),
        ({"agent": agents.Sarsa}, "not the class Sarsa"),
        ({"agent": agents.Sarsa(discount=1.5)}, "discount must be a number from 0 to 1, not 1.5"),
        ({"agent": agents.TD(policy=np.full((48, 4), 0.3))}, "sum to 1.2"),
        ({"vary": {"stepsize": [0.1]}}, "did you mean 'step_size'"),
        ({"vary": {"slip": [0.1]}}, "did you mean 'env.slip'"),
        ({"vary": {"epsilon": [0.1, float("nan")]}}, "epsilon must be .* not nan"),
        ({"vary": {"epsilon": []}}, "no values"),
        ({"vary": {"env.time_limit": [2.5]}}, "whole number"),
        ({"vary": dict.fromkeys(["epsilon", "step_size", "discount"], np.linspace(0, 1, 1000))}, "pass the limit"),
        ({"seeds": 0}, "seeds must be"),
        ({"steps": 10**10}, "steps must be"),
        ({"episodes": 5}, "not both"),
        ({"steps": None, "episodes": 5, "env": ENDLESS}, "cannot be met"),
        (
            {"steps": None, "episodes": 1, "vary": {"epsilon": 0, "env.step_reward": 1}, "seeds": 1},
            "only 0 of 1 episodes",
        ),
        ({"max_memory": "1KiB"}, r"one run needs .* KiB, and a device has 1.0 KiB"),
        ({"max_memory": "lots"}, "write it as 2GiB"),
        ({"seeds": 10**7, "points": 100_000, "steps": 10**6}, "results of 10,000,000 runs need .* TiB"),
    ],
)
def test_bad_input_gets_one_clear_line(change, message):
    with pytest.raises(UsageError, match=message) as refusal:
        rljax.sweep(**{"env": "cliff-walking", "agent": "q-learning", "steps": 100, "exact": False, **change})
    assert "\n" not in str(refusal.value)


def test_values_that_do_not_converge_are_left_empty_with_a_warning():
    with pytest.warns(UserWarning, match="did not converge"):
        result = rljax.sweep(ENDLESS, agents.QLearning(discount=1.0), steps=10)
    assert result.runs[["regret", "q_error"]].isna().all(axis=None)


def test_importing_starts_nothing():
    script = """
import sys, jax
before = dict(jax.config.values)
import rljax
from rljax import agents, envs, planning, replay, td, train
assert not {"pandas", "matplotlib"} & set(sys.modules)
assert all(jax.config.values[name] == value for name, value in before.items())
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_an_episode_on_the_edge_of_two_windows_counts_where_curve_x_says():
    coarse, fine = (rljax.sweep("windy", "sarsa", episodes=53, points=points) for points in (30, 60))
    windows = np.split(fine.curves["length"][0], coarse.curve_x[:-1])
    np.testing.assert_allclose(coarse.curves["length"][0], [each.mean() for each in windows], rtol=1e-6)
