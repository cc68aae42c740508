import contextlib
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import references
from numpy.testing import assert_allclose

from rljax import MDP, UsageError, envs, planning
from rljax.planning import problems

INF = np.inf
SOLVERS = [planning.value_iteration, planning.policy_iteration]


def book_grid(size, outcome):
    """`outcome(cell, moved, off_edge)` gives the next cell, the reward and whether the episode ends."""

    def step(cell, move):
        moved = tuple(np.clip(np.add(cell, move), 0, size - 1))
        (row, column), reward, ends = outcome(cell, moved, moved == cell)
        return [(1, row * size + column, reward, ends)]

    return MDP.from_outcomes([[step(c, m) for m in [(-1, 0), (0, 1), (1, 0), (0, -1)]] for c in np.ndindex(size, size)])


JUMPS = {(0, 1): ((4, 1), 10, False), (0, 3): ((2, 3), 5, False)}
FIGURE_3_2 = book_grid(5, lambda cell, moved, off_edge: JUMPS.get(cell, (moved, -off_edge, False)))
CORNERS = [(0, 0), (3, 3)]
FIGURE_4_1 = book_grid(4, lambda cell, moved, _: (cell, 0, True) if cell in CORNERS else (moved, -1, moved in CORNERS))


def random_mdp(seed, states=6, actions=3):
    generator = np.random.default_rng(seed)
    transitions = generator.dirichlet(np.ones(states), (states, actions))
    return MDP.from_arrays(transitions, generator.normal(size=transitions.shape), terminal=[states - 1])


@pytest.mark.parametrize(
    ("name", "discount", "value"),
    [
        ("lecture-grid", 0.9, 8.1),
        ("maze", 1, -16),
        ("windy", 1, -15),
        ("cliff-walking", 1, -13),
        ("dyna-maze", 0.95, 0.513342),
        ("frozen-lake", 0.99, 0.542026),
        ("four-rooms", 0.9, 0.9**19),
    ],
)
def test_published_start_values(name, discount, value):
    assert planning.solve(envs.make(name), discount).start_value == pytest.approx(value, abs=1e-6)


@pytest.mark.slow
def test_published_tables():
    maze = planning.solve(envs.make("maze"), 1).v.reshape(8, 9)
    assert (maze[5, 1], maze[6, 7]) == (-24, -1)
    random = planning.policy_evaluation(FIGURE_3_2, np.full((25, 4), 0.25), 0.9)
    assert_allclose(random.v[:5], [3.309, 8.789, 4.428, 5.322, 1.492], atol=1e-3)
    for solver in SOLVERS:
        assert_allclose(solver(FIGURE_3_2, 0.9).v[:5], [21.977, 24.419, 21.977, 19.419, 17.477], atol=1e-3)
    random = planning.policy_evaluation(FIGURE_4_1, np.full((16, 4), 0.25), 1.0)
    assert_allclose(random.v[:8], [0, -14, -20, -22, -14, -18, -20, -20], atol=1e-3)


@pytest.mark.parametrize("length", [5, 2000])
def test_a_random_walk_of_any_length(length):
    solution = planning.solve(envs.make("random-walk", length=length), 1)
    assert_allclose(solution.v, np.arange(1, length + 1) / (length + 1), rtol=1e-8)


def test_epsilon_greedy_on_the_cliff():
    cliff = envs.make("cliff-walking")
    policy = 0.9 * planning.solve(cliff, 1).policy + 0.1 / 4
    assert planning.evaluate(cliff, policy, 1).start_value == pytest.approx(-50.80, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_batch_of_random_mdps_equals_numpy(solver):
    mdps, discounts = [random_mdp(seed) for seed in range(8)], np.linspace(0, 0.98, 8)
    found = jax.jit(jax.vmap(solver))(jax.tree.map(lambda *leaves: np.stack(leaves), *mdps), discounts)
    expected = [references.optimal_q(references.outcomes_of(m), d) for m, d in zip(mdps, discounts, strict=True)]
    assert found.converged.all()
    assert_allclose(found.q, expected, atol=2e-5)


def test_backups_equal_numpy():
    mdp, v, policy = random_mdp(0), np.arange(6.0), np.array([0, 1, 2, 0, 1, 2])
    onward, rewards = references.dense(references.outcomes_of(mdp))
    q = rewards + 0.9 * onward @ v
    assert_allclose(jax.jit(planning.bellman_optimality)(mdp, v, 0.9), q.max(axis=1), atol=1e-5)
    assert_allclose(jax.jit(planning.bellman_expectation)(mdp, v, policy, 0.9), q[np.arange(6), policy], atol=1e-5)


@pytest.mark.slow
def test_a_large_policy_is_evaluated_by_backups():
    mdp, policy = envs.make("four-rooms", slip=0.3).mdp(), np.tile([0.1, 0.4, 0.4, 0.1], (169, 1))
    found = planning.policy_evaluation(mdp, policy, 0.95)
    assert found.converged
    assert_allclose(found.v, references.policy_values(references.outcomes_of(mdp), policy, 0.95), rtol=1e-4, atol=1e-9)
    assert not planning.policy_evaluation(mdp, policy, 0.95, max_iterations=8).converged


def endless(*rows):
    """Four states of two actions, each given as (next state or None for the end, reward) or as a list of outcomes."""

    def outcomes(action):
        pairs = action if isinstance(action, list) else [action]
        return [(1 / len(pairs), s or 0, r, s is None) for s, r in pairs] + [(0, 0, 0, 0)] * (2 - len(pairs))

    rows = [*rows, *[[(None, 0)]] * (4 - len(rows))]
    return MDP.from_outcomes([[outcomes(action) for action in (row * 2)[:2]] for row in rows])


@pytest.mark.parametrize(
    ("mdp", "values"),
    [
        (endless([(1, 5)], [(1, -1)], [(2, 0)], [(2, 3)]), [-INF, -INF, 0, 3]),
        (endless([[(None, 0), (1, 0)]], [(1, 1)]), [INF, INF, 0, 0]),
        (endless([(1, 1)], [(0, -3)]), [-INF, -INF, 0, 0]),
        (endless([(1, -1)], [(0, 3)]), [INF, INF, 0, 0]),
    ],
)
def test_policies_that_never_end(mdp, values):
    found = planning.policy_evaluation(mdp, np.zeros(4, int), 1.0)
    assert found.converged
    assert_allclose(found.v, values)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("mdp", "values"),
    [
        (endless([(1, 0), (None, -5)], [(1, -1)]), [-5, -INF, 0, 0]),  # a trap to avoid
        (endless([(0, -1), [(None, 0), (1, 0)]], [(1, -1)]), [-INF, -INF, 0, 0]),  # the only way out risks the trap
        (endless([(None, -1), (0, 0)]), [0, 0, 0, 0]),  # waiting for ever is free
        (endless([(0, 0), (1, 1)], [(None, -2)]), [0, -2, 0, 0]),  # a gain whose cost comes later
    ],
)
def test_optimal_values_without_a_discount(solver, mdp, values):
    found = solver(mdp, 1.0)
    assert found.converged
    assert_allclose(found.v, values)


@pytest.mark.slow
def test_a_solver_that_has_not_converged_says_so():
    for solver in SOLVERS:
        assert not solver(FIGURE_3_2, 1.0, max_iterations=200).converged
    assert not planning.value_iteration(FIGURE_3_2, 0.9, max_iterations=8).converged
    assert not planning.policy_evaluation(endless([(1, 1)], [(0, -1)]), np.zeros(4, int), 1.0).converged
    with pytest.raises(UsageError, match="did not converge"):
        planning.solve(FIGURE_3_2, 1)


def test_a_far_goal_still_gives_a_policy():
    solution = planning.solve(envs.gridworld(["S" + "." * 600 + "G"]), 0.9)
    assert solution.start_value == pytest.approx(0.9**600, rel=1e-9, abs=0)
    assert solution.policy[0].tolist() == [0, 1, 0, 0]


def test_the_three_dense_forms_agree():
    transitions = np.array([[[0.5, 0.5]], [[0.0, 0.0]]])
    joint = np.array([[[[0.5, 0.0], [0.0, 0.5]]], np.zeros((1, 2, 2))])
    forms = [(transitions, [[3], [9]]), (transitions, [[[2, 4]], [[9, 9]]]), (joint, [2, 4])]
    for arrays in forms:
        assert_allclose(planning.solve(MDP.from_arrays(*arrays, terminal=[1]), 1).v, [6, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": [[[0.5, 0.4]], [[0, 1]]]}, r"\(0, 0\) sum to 0.9"),
        ({"transitions": [[[1.5, -0.5]], [[0, 1]]]}, "negative"),
        ({"transitions": [[1, 0], [0, 1]]}, "shape"),
        ({"rewards": [[np.nan], [0]]}, "NaN"),
        ({"rewards": [0, 0, 0]}, "rewards must have shape"),
        ({"start": 2}, "start names state 2"),
        ({"start": [0.5, 0.6]}, "start probabilities sum to 1.1"),
        ({"legal": [[False], [True]]}, "state 0 has no legal action"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    with pytest.raises(UsageError, match=message):
        MDP.from_arrays(**{"transitions": [[[0.5, 0.5]], [[0, 1]]], "rewards": [[0], [0]], **change})


@pytest.mark.parametrize("settings", [{}, {"step_reward": -1}])
def test_at_discount_zero_only_the_next_reward_counts(settings):
    policy = planning.solve(envs.gridworld(["S..G"], **settings), 0).policy
    assert (policy[:3] > 0).tolist() == [[True] * 4, [True] * 4, [False, True, False, False]]


def test_a_tpu_alone_gets_no_float64_and_no_ready_tables(monkeypatch):
    made, make = [], problems._mdps

    def watched(worlds):
        made.append(make(worlds))
        return made[-1]

    watched.trace = make.trace
    monkeypatch.setattr(problems, "_mdps", watched)
    monkeypatch.setattr(problems, "_host_device", lambda: SimpleNamespace(platform="tpu"))
    monkeypatch.setattr(jax, "default_device", contextlib.nullcontext)
    assert planning.solve(envs.make("random-walk", length=9), 1).start_value == pytest.approx(0.5, abs=1e-14)
    assert not made
    assert planning.solve(envs.make("frozen-lake"), 1).start_value == pytest.approx(14 / 17, abs=1e-6)
    assert {table.dtype.name for table in jax.tree.leaves(made)} == {"float32", "int32", "bool"}
