"""Counts, exploration, n-step TD, Q(lambda), tiles and their worlds, against plain loops and published answers."""

import collections
import itertools
import math

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import rljax
from rljax import MDP, Box, Spec, UsageError, agents, counts, envs, planning, recorded, tiles

QUIET = {"progress": False, "exact": False}
SPEC = Spec(3, 5, num_successors=5)


def episodes(number=30):
    generator = np.random.default_rng(0)
    return [
        recorded.Episode(generator.integers(5, size=n + 1), generator.integers(3, size=n), generator.normal(size=n))
        for n in generator.integers(1, 9, number)
    ]


def steps_of(episode):
    states, actions, rewards, _ = episode
    ends = np.arange(len(rewards)) == len(rewards) - 1
    return zip(states, actions, rewards, states[1:], [*actions[1:], 0], ends, strict=False)


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({"step_size_power": 0.8}, lambda n, t: 0.9 / n**0.8),
        ({"step_size_schedule": "inverse-time", "step_size_steps": 20}, lambda n, t: 0.9 / (1 + t / 20)),
        (
            {"step_size_schedule": "exponential", "step_size_steps": 50, "step_size_end": 0.09, "step_size_power": 1},
            lambda n, t: 0.9 * 0.1 ** min(1, t / 50) / n,
        ),
    ],
)
def test_step_sizes_by_count_and_by_time(settings, size):
    q, n = np.zeros((5, 3)), np.zeros((5, 3))
    for t, (s, a, r, after, _, ended) in enumerate(itertools.chain(*map(steps_of, episodes()))):
        n[s, a] += 1
        q[s, a] += size(n[s, a], t) * (r + 0.9 * (not ended) * q[after].max() - q[s, a])
    found = recorded.learn(agents.QLearning(step_size=0.9, discount=0.9, **settings), SPEC, episodes())
    assert_allclose(found.q, q, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["sarsa", "expected-sarsa", "sarsa-lambda", "q-lambda", "n-step-sarsa", "td", "n-step-td", "monte-carlo"]
)
def test_power_one_gives_the_sample_average(name):
    seen, agent = collections.defaultdict(list), agents.make(name, step_size=1, step_size_power=1, discount=0)
    for s, a, r, *_ in itertools.chain(*map(steps_of, episodes())):
        seen[(s,) if agent.estimates == "v" else (s, a)].append(r)
    state = recorded.learn(agent, SPEC, episodes())
    values = state.v if agent.estimates == "v" else state.q
    assert_allclose([values[place] for place in seen], [np.mean(rewards) for rewards in seen.values()], atol=1e-5)


def test_n_step_td_is_the_books():
    v = np.zeros(5)
    for states, _, rewards, _ in episodes():
        for t in range(len(rewards)):
            target = sum(0.9**k * r for k, r in enumerate(rewards[t : t + 3]))
            v[states[t]] += 0.3 * (target + (0.9**3 * v[states[t + 3]] if t + 3 < len(rewards) else 0) - v[states[t]])
    found = recorded.learn(agents.NStepTD(step_size=0.3, discount=0.9, n_step=3), SPEC, episodes())
    assert_allclose(found.v, v, atol=1e-5)


def test_q_lambda_is_watkinss():
    q = np.zeros((5, 3))
    for episode in episodes():
        trace = np.zeros_like(q)
        for s, a, r, after, following, ended in steps_of(episode):
            is_greedy, trace[s, a] = q[after, following] == q[after].max(), 1
            q += 0.3 * (r + 0.9 * (not ended) * q[after].max() - q[s, a]) * trace
            trace *= 0.9 * 0.8 * is_greedy
    found = recorded.learn(agents.QLambda(step_size=0.3, discount=0.9, trace_decay=0.8), SPEC, episodes())
    assert_allclose(found.q, q, atol=1e-5)


def test_upper_bounds():
    assert_allclose(counts.upper_bounds([1.0, 0], [4, 1], 2), [1 + math.log(6) ** 0.5, 2 * math.log(6) ** 0.5], 1e-6)
    assert counts.upper_bounds([9e9, 0, rljax.tables.ILLEGAL], [1, 0, 0], 2).argmax() == 1


@pytest.mark.slow
def test_the_ten_armed_testbed():
    configs = [{"epsilon": 0}, {"epsilon": 0.01}, {"epsilon": 0.1}, {"ucb": 2}]
    averager = agents.QLearning(step_size=1, step_size_power=1)
    result = rljax.sweep(envs.random_bandits(5000), averager, configs=configs, steps=1000, points=10, **QUIET)
    assert_allclose(result.columns["mean_reward"].reshape(-1, 4).mean(axis=0), [1.025, 1.194, 1.302, 1.387], atol=0.03)
    first, again = envs.random_bandits(3, seed=4)[0], envs.make("bandit", seed=4)
    assert planning.solve(again).start_value == first.tables.reward.max() and first.noise_id == again.noise_id


@pytest.mark.slow
def test_the_nineteen_state_walk():
    walk, configs = envs.make("random-walk", length=19, left_reward=-1), [(1, 0.8), (4, 0.4), (16, 0.2)]
    learners = [agents.NStepTD(n_step=n, step_size=size, discount=1) for n, size in configs]
    errors = rljax.sweep(walk, learners, seeds=2000, episodes=10, progress=False).curves["value_error"]
    assert_allclose(errors.reshape(3, -1).mean(axis=1), [0.345, 0.264, 0.325], atol=0.008)


@pytest.mark.slow
def test_van_hasselts_grid():
    def outcomes(row, column, move):
        after = (min(max(row + move[0], 0), 2), min(max(column + move[1], 0), 2))
        return [(1, (0, 2), 5, True)] if (row, column) == (0, 2) else [(0.5, after, r, False) for r in (-12, 10)]

    moves = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    rows = {cell: [outcomes(*cell, move) for move in moves] for cell in itertools.product(range(3), repeat=2)}
    vary = {"step_size_power": [1, 0.8], "step_size": 1, "epsilon": 1, "epsilon_power": 0.5, "discount": 0.95}
    world = envs.from_mdp(MDP.from_outcomes(rows, {(2, 0): 1}))
    result = rljax.sweep(world, ["q-learning", "double-q"], vary=vary, seeds=2000, steps=10_000, **QUIET)
    tables = np.concatenate([result.arrays()[f"group{group}.agent.q"] for group in (0, 1)])
    assert_allclose(result.columns["final_reward"].reshape(4, -1).mean(axis=1), [-1, -0.9, -0.17, 0.15], atol=0.06)
    assert_allclose(tables[:, 6].max(axis=1).reshape(4, -1).mean(axis=1), [14.8, 6.6, -4.9, -3.4], atol=0.5)


class Stubborn(agents.TabularControl):
    """Written with no thought of counts."""

    def update(self, key, state, t, step):
        return agents.QTable(rljax.td.q_learning_update(state.q, t, self.step_size_at(step), self.discount)), {}


@pytest.mark.slow
@pytest.mark.parametrize("learner", [Stubborn, agents.Sarsa, agents.ExpectedSarsa, agents.DynaQ, agents.DoubleQ])
def test_an_own_rule_plugs_into_any_learner(learner):
    def least_tried(key, q, tries, step):
        return jnp.arange(len(q)) == tries.argmin()

    world = envs.make("bandit", arms=4, noise=0)
    result = rljax.sweep(world, learner(exploration=least_tried), steps=40, points=40, **QUIET)
    assert_allclose(result.curves["reward"][0], np.tile(world.tables.reward.ravel(), 10), 1e-6)
    assert result.record["paths"] == ["kernel"]


@pytest.mark.slow
def test_counts_are_kept_only_when_needed_and_survive_more_steps(tmp_path):
    assert agents.QLearning().initial_counts(SPEC) is None
    options = {"env": "river-swim", "agent": agents.Sarsa(ucb=5.0), "keep_state": True, **QUIET}
    rljax.sweep(**options, steps=1000, out=tmp_path)
    grown, fresh = (rljax.sweep(**options, steps=2000, out=out) for out in (tmp_path, None))
    np.testing.assert_array_equal(grown.agent(0).q, fresh.agent(0).q)


@pytest.mark.parametrize(
    ("env", "agent", "cause"),
    [
        ("windy", agents.Sarsa(epsilon_schedule="exponential"), "epsilon_end"),
        ("windy", agents.TD(step_size_schedule="exponential", step_size_end=0), "above 0"),
        ("windy", agents.Sarsa(exploration=lambda key, q, tries, step: q.argmax()), "4 probabilities"),
        ("windy", agents.Sarsa(exploration=lambda key, q, tries, step: q + 1), "exploration.*add up to 1"),
        ("windy", agents.QLearning(exploration=lambda key, q, tries, step: q * jnp.nan), "exploration.*add up to 1"),
        ("windy", agents.Sarsa(exploration=lambda q, tries, step: q), "function of"),
        ("mountain-car", agents.LinearSarsa(ucb=1), "ucb.*numbered states"),
        ("cartpole", agents.LinearSarsa(), "need bounds"),
        ("cartpole", agents.LinearSarsa(bounds=Box([-1, -1], 1)), "each of the 4"),
    ],
)
def test_settings_that_cannot_work_are_refused(env, agent, cause):
    with pytest.raises(UsageError, match=cause):
        rljax.sweep(env, agent, steps=10)


@pytest.mark.slow
def test_tiles_are_the_cells_of_offset_grids():
    points = np.random.default_rng(0).uniform([-1, 0], [3, 10], (500, 2))
    found = jax.vmap(lambda point: tiles.active(point, np.array([-1, 0]), np.array([3, 10]), 4, 5))(points)
    shifted = (points - [-1, 0])[:, None] / [4, 10] * 5 + np.arange(4)[:, None] * [1, 3] % 4 / 4
    np.testing.assert_array_equal(found, np.arange(4) * 36 + np.floor(shifted) @ [6, 1])
    assert tiles.active([9, 99], -1, 3, 4, 5).max() < tiles.num_features(2, 4, 5) == 144
    hashed = jax.vmap(lambda x: tiles.active(x, 0, 1, most=4096))(np.random.default_rng(0).random((4000, 6)))
    assert hashed.max() == 4095 and np.bincount(np.ravel(hashed)).max() < 25


def test_linear_sarsa_climbs_the_hill_in_a_kernel():
    result = rljax.sweep("mountain-car", "linear-sarsa", seeds=32, steps=100_000, progress=False)
    assert result.runs["final_return"].mean() > -150 and result.runs["greedy_return"].median() > -150
    assert result.record["paths"] == ["kernel"] and result.agent(0).act([0.3, 0.06]) in (0, 1, 2)


@pytest.mark.slow
def test_linear_sarsa_on_numbered_states_is_sarsa():
    vary = {"step_size": 0.3, "epsilon": 0.1}
    result = rljax.sweep("windy", ["sarsa", "linear-sarsa"], vary=vary, steps=3000, progress=False)
    np.testing.assert_array_equal(result.agent(0).q, result.agent(1).values())


@pytest.mark.slow
def test_blackjack_is_gymnasiums():
    world, casino = envs.make("blackjack"), gymnasium.make("Blackjack-v1").unwrapped
    solution, earned = planning.solve(world, 1), collections.defaultdict(list)
    numbers = {name: state for state, name in enumerate(world.tables.state_names)}
    casino.reset(seed=0)
    for _ in range(30_000):
        obs, ended = casino.reset()[0], False
        first = state = numbers[(*obs[:2], "natural") if obs[0] == 21 else obs]
        while not ended:
            obs, reward, ended, *_ = casino.step(int(solution.policy[state].argmax()))
            state = numbers.get(obs)
        earned[first].append(reward)
    gaps = np.concatenate([np.subtract(rewards, solution.v[state]) for state, rewards in earned.items()])
    assert abs(gaps.mean()) < 0.015 and solution.start_value == pytest.approx(-0.0431, abs=1e-4)
    assert sum(len(each) * (np.mean(each) - solution.v[s]) ** 2 for s, each in earned.items()) < len(earned)
    sticks = [solution.policy[numbers[12, shown, 0], 0] for shown in range(1, 11)]
    assert sticks == [0, 0, 0, 1, 1, 1, 0, 0, 0, 0]  # the book's figure 5.2


def test_deep_sea_hides_one_treasure():
    world = envs.make("deep-sea", size=6, seed=3)
    assert planning.solve(world, 1).start_value == pytest.approx(0.99)
    assert planning.evaluate(world, np.full((36, 2), 0.5), 1).start_value == pytest.approx(2**-6 - 0.005)
    assert planning.evaluate(world, np.zeros(36, int), 1).start_value < 0


def table(*states):
    return envs.from_mdp(MDP.from_outcomes(states))


def swimming_right():
    """The share of the time at the far end, by detailed balance, times what a step there pays."""
    weights = np.cumprod([1, 0.6 / 0.05, 7, 7, 7, 0.35 / 0.4])
    return 0.6 * weights[-1] / weights.sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world", "an_episode", "a_step"),
    [
        (envs.make("river-swim"), 0, swimming_right()),
        (envs.make("river-swim", time_limit=3), 0.015, 0),
        (envs.make("cliff-walking"), -13, 0),
        (envs.make("cliff-walking", time_limit=5), -5, 0),
        (envs.make("frozen-lake"), 0.74419, 0),
        (envs.make("dyna-maze"), 0, 1 / 14),
        (envs.make("random-walk", length=41), 0.5, 0),
        (table([[(1, 0, 0, False)], [(1, 1, -1, False)]], [[(1, 0, 10, True)]]), 0, 4.5),  # waiting is free
        (table([[(1, 0, 0.01, False)], [(1, 0, 1, True)]]), 0, 1),
        (table([[(0.9, 0, 1, True), (0.1, 1, 0, False)]], [[(1, 1, -1, False)]]), 0, -1),  # a trap is certain
    ],
)
def test_online_regret_is_against_the_exact_optimum(world, an_episode, a_step):
    for budget in [{"steps": 2000}] + [{"episodes": 50}] * (not a_step):
        result = rljax.sweep(world, "q-learning", seeds=2, online_regret=True, **budget, **QUIET)
        runs = result.runs
        wanted = an_episode * runs["episodes"] + (a_step - runs["mean_reward"]) * runs["steps"]
        assert_allclose(runs["online_regret"], wanted, 1e-4, 1e-3)
        assert_allclose(result.curves["online_regret"][:, -1], wanted, 1e-4, 1e-3)
    assert result.summary("online_regret")["mean"].item() == pytest.approx(runs["online_regret"].mean())
