"""What a sweep says by default, on each kind of task, and how it can be asked for something else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_sweep import Counter, Ticker

import rljax
from rljax import MDP, UsageError, agents, envs, plots
from rljax.compiler import keys
from rljax.results.text import label

# Staying in state 0 pays 0.1. Three unpaid steps to the right reach a state that pays 1 for ever.
CHAIN = [[[(1, 0, 0.1 * (s == 0), False)], [(1, min(s + 1, 3), float(s == 3), False)]] for s in range(4)]
ENDLESS = envs.from_mdp(MDP.from_outcomes(CHAIN))


def drawn(figure, panel=0):
    return {line.get_label().removesuffix(" (no value)"): line for line in figure.axes[panel].lines}


def tenths(line):
    return np.reshape(line.get_ydata(), (10, -1)).mean(axis=1)


@pytest.fixture(scope="module")
def maze():
    return rljax.sweep("dyna-maze", ["q-learning", "dyna-q"], vary={"step_size": [0, 0.5]}, seeds=32, steps=20_000)


@pytest.fixture(scope="module")
def cliff():
    vary = {"step_size": [0.5], "discount": [0.99]}
    return rljax.sweep("cliff-walking", ["sarsa", "q-learning"], vary=vary, seeds=64, steps=20_000)


@pytest.mark.slow
def test_where_only_the_goal_pays_the_quicker_path_wins(maze):
    rows = maze.summary()
    assert rows[["agent", "step_size"]].values.tolist()[:2] == [["dyna-q", 0.5], ["q-learning", 0.5]]
    assert rows["tied_with_best"].tolist() == [True, False, False, False]
    assert rows["untrained"].tolist() == [0, 0, 32, 32]
    assert 1 / 17 < rows["mean"].iloc[0] < 1 / 14 and rows["mean"].iloc[3] == pytest.approx(1 / 868.7, rel=0.3)
    curve = tenths(drawn(plots.curves(maze))["q-learning, step_size=0.5"])
    assert curve[0] < curve[-1] / 4 and curve[-1] == pytest.approx(rows["mean"].iloc[1])
    assert "reward a step in the last tenth" in maze.table()


def test_an_untrained_row_is_not_tied_however_few_the_seeds():
    rows = rljax.sweep("windy", "sarsa", vary={"step_size": [0, 0.5]}, seeds=2, steps=900, exact=False).summary()
    assert not rows.set_index("step_size")["tied_with_best"][0] and np.isfinite(rows["mean"]).all()


def test_a_task_with_no_end_is_ranked_by_reward_a_step():
    agent = agents.QLearning(epsilon=0.01)
    result = rljax.sweep(ENDLESS, agent, vary={"initial_value": [0, 200]}, seeds=8, steps=50_000, exact=False)
    rows = result.summary()
    assert rows["initial_value"].tolist() == [200, 0] and rows["tied_with_best"].tolist() == [True, False]
    assert_allclose(result.runs["score"], result.runs["final_reward"], rtol=1e-6)
    assert tenths(drawn(plots.curves(result))["initial_value=200"])[-1] == pytest.approx(rows["mean"].iloc[0])


def test_a_quick_failure_does_not_beat_a_slow_success():
    """Action 0 ends at once, and pays one time in five. Action 1 always pays, after ten steps."""
    first = [[(0.2, 0, 1, True), (0.8, 0, 0, True)], [(1, 1, 0, False)]]
    world = envs.from_mdp(MDP.from_outcomes([first, *([[(1, (s + 1) % 10, s == 9, s == 9)]] for s in range(1, 10))]))
    agent = agents.QLearning(epsilon=0, initial_value=1, step_size=0.2)
    rows = rljax.sweep(world, agent, vary={"discount": [0, 0.99]}, seeds=8, steps=5000).summary()
    assert rows["discount"].tolist() == [0.99, 0] and rows["mean"].iloc[0] == pytest.approx(0.99**9, rel=0.01)
    assert rows["regret"].iloc[1] == 0 and rows["final_reward"].is_monotonic_increasing


def test_a_wanderer_does_not_win_where_a_rare_step_costs():
    env = envs.gridworld(["S......C", "........", "........", ".......G"], time_limit=None)
    configs = [{"epsilon": 0, "initial_value": 1, "discount": 1}, {"epsilon": 0.1, "discount": 0.95}]
    rows = rljax.sweep(env, "q-learning", configs=configs, seeds=32, steps=30_000, exact=False).summary()
    assert rows["epsilon"].tolist() == [0.1, 0] and rows["final_return"].iloc[1] == 1


def test_predictions_at_different_discounts_are_not_compared():
    result = rljax.sweep("random-walk", "td", vary={"discount": [0, 1], "step_size": [0, 0.02]}, seeds=8, steps=5000)
    rows = result.summary()
    assert rows[["discount", "step_size", "tied_with_best"]].values.tolist() == [
        [1, 0.02, True],
        [1, 0, False],
        [0, 0.02, True],
        [0, 0, False],
    ]
    assert "random-walk at discount 0, ranked by value_error" in result.table()


@pytest.mark.slow
def test_rows_that_end_equally_well_go_by_their_speed():
    vary = {"step_size": [0.2, 0.4, 0.9]}
    rows = rljax.sweep("maze", agents.QLearning(epsilon=0.02), vary=vary, seeds=16, steps=50_000, exact=False).summary()
    assert rows["step_size"].tolist() == [0.9, 0.4, 0.2] and rows["tied_with_best"].all()


@pytest.mark.slow
def test_the_table_and_the_picture_explain_the_cliff(cliff, tmp_path):
    text = " ".join(cliff.table().split())
    assert "sarsa earns the most in training. q-learning more often ends with the optimal policy (100%" in text
    assert cliff.summary("regret")["agent"].tolist() == ["q-learning", "sarsa"]
    sarsa, q_learning = (axes.get_title() for axes in plots.policies(cliff, tmp_path / "policies.png").axes)
    assert "goal in 17 steps" in sarsa and "goal in 13 steps" in q_learning


@pytest.mark.parametrize(("curve", "column"), [("score", "score"), ("return", "final_return")])
def test_the_curve_agrees_with_the_table_whatever_the_points(cliff, curve, column):
    agent = agents.Sarsa(step_size=0.5)
    results = [rljax.sweep("cliff-walking", agent, seeds=64, steps=20_000, points=n, exact=False) for n in (10, 1000)]
    expected = tenths(drawn(plots.curves(cliff, curve=curve))["sarsa"])
    for result in results:
        found = tenths(drawn(plots.curves(result, curve=curve))["sarsa"])
        assert_allclose(found[2:], expected[2:], rtol=0.06)
        assert found[-1] == pytest.approx(cliff.summary().set_index("agent")[column]["sarsa"], rel=0.04)


def test_rewards_and_lengths_equal_a_count_by_hand():
    result = rljax.sweep(Ticker(), Counter(), vary={"env.period": [7, 1000]}, steps=100, points=10, eval_episodes=0)
    assert_array_equal(result.runs[["mean_reward", "final_reward", "mean_length"]], [[1, 1, 7], [1, 1, np.nan]])
    assert_array_equal(result.runs["score"], [5, 10])  # episodes end at steps 91 and 98; the other has not ended
    assert_array_equal([result.curves["length"][0], result.curves["reward"][0]], [[7] * 10, [1] * 10])


class Toll(Ticker):
    def step(self, key, state, action):
        return (state[0] + 1, key), (jnp.zeros(1), -0.1, state[0] + 1 >= self.period)


def test_a_very_long_episode_adds_up():
    _, metrics = rljax.train(jax.random.key(0), Toll(period=10**6), Counter(), episodes=1)
    assert (metrics.mean_return, metrics.mean_length) == (pytest.approx(-100_000, rel=1e-7), 10**6)
    assert metrics.mean_reward == pytest.approx(-0.1, rel=1e-4)


class Sometimes(agents.QLearning):
    def update(self, key, state, t, step):
        return super().update(key, state, t, step)[0], {"late": rljax.Weighted(self.epsilon, step >= 500)}


def test_anything_numeric_can_rank_in_either_direction(tmp_path):
    result = rljax.sweep("windy", Sometimes(), vary={"epsilon": [0.2, 0.1, 1]}, steps=1000, points=10, exact=False)
    assert_allclose(result.curves["late"][0], [np.nan] * 5 + [0.2] * 5, rtol=1e-5)
    result.runs["distance"] = (result.runs["epsilon"] - 0.5).abs()
    result.runs["note"] = "text"
    for metric, order in {"late": [1, 0.2, 0.1], "min:area:late": [0.1, 0.2, 1], "min:distance": [0.2, 0.1, 1]}.items():
        assert result.summary(metric)["epsilon"].tolist() == order
    assert result.compare({"epsilon": 1}, {"epsilon": 0.1}, "area:late").estimate == pytest.approx(0.9, rel=1e-4)
    result.save(tmp_path)
    assert rljax.load(tmp_path).runs.equals(result.runs)
    for metric, message in {"note": "not hold numbers", "area:distance": "no curve", "regret": "exact scores"}.items():
        with pytest.raises(UsageError, match=message):
            result.summary(metric)


def test_the_area_is_the_mean_height(maze):
    expected = maze.runs.groupby(["agent", "step_size"], sort=False)["mean_reward"].mean()
    assert_allclose(maze.summary("area:reward")["mean"].sort_index(), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("metric", "message"),
    [("value_error", "predicts"), ("area:regret", "regret_curve"), ("loss", "unknown"), ("length", "no episode can")],
)
def test_a_metric_that_cannot_exist_is_refused_before_training(metric, message):
    with pytest.raises(UsageError, match=message):
        rljax.sweep(ENDLESS, "sarsa", steps=10**9, metric=metric, callback=pytest.fail)


@pytest.mark.slow
def test_a_panel_for_each_world_and_one_colour_for_each_configuration():
    vary = {"discount": [0.99999, 0.9, 0.5, 0.1, 0], "epsilon": [0.1, 0.5]}
    result = rljax.sweep(["windy", "cliff-walking"], "sarsa", vary=vary, seeds=2, steps=900, exact=False)
    figures = [plots.curves(result, metric=metric) for metric in (None, "min:score", "mean_length")]
    assert [axes.get_title().partition(":")[0] for axes in figures[0].axes] == ["windy", "cliff-walking"]
    pairs = {(name, line.get_color()) for f in figures for panel in (0, 1) for name, line in drawn(f, panel).items()}
    assert len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values())) == 10
    assert "discount=0.99999, epsilon=0.1" in dict(pairs)


def test_settings_are_written_whole():
    values = [0.99999, 0.1 + 0.2, 1e-5, 50_000.0, 0.012345678901234, 0.99999912345678, None]
    assert list(map(label, values)) == ["0.99999", "0.3", "1e-05", "50000", "0.012346", "0.999999", ""]


@pytest.mark.parametrize("means", [np.arange(40) / 1000, np.zeros(40)], ids=["different", "copies"])
def test_worlds_get_independent_noise_and_seeds_still_pair(means):
    worlds = [envs.from_mdp(MDP.from_outcomes([[[(1, 0, mean, False)]]]), reward_noise=1.0) for mean in means]
    result = rljax.sweep(worlds, "q-learning", vary={"step_size": [0.1, 0.5]}, steps=100, exact=False)
    noise = result.curves["reward"].reshape(40, 2, 100)
    assert noise.mean(axis=0).std() == pytest.approx(40**-0.5, rel=0.25)
    assert_array_equal(noise[:, 0], noise[:, 1])
    repeat = jax.jit(lambda key: rljax.train(key, worlds[7], agents.QLearning(), 100)[1].curves["reward"])
    assert_allclose(repeat(result.key(14)), noise[7, 0], atol=1e-6)
    assert np.allclose(repeat(jax.random.key(0)), noise[7, 0], atol=1e-6) == bool(means.any())


@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_rare_outcome_gets_its_share_of_the_random_words(place, monkeypatch):
    outcomes = [(0.5 - 5e-9, 0, 0, False)] * 2
    outcomes.insert(place, (1e-8, 0, 1, False))
    env = envs.from_mdp(MDP.from_outcomes([[outcomes]]))
    monkeypatch.setattr(keys, "word", lambda word: word)
    near_the_edges = np.add.outer([0, 2**31], np.arange(-1000, 1000)).ravel().astype(np.uint32)
    rewards = jax.vmap(lambda word: env.step(word, 0, 0)[1][1])(near_the_edges)
    assert rewards.sum() == pytest.approx(1e-8 * 2**32, abs=1.5)
    assert (keys.unit(near_the_edges) < 1e-8).sum() == pytest.approx(1e-8 * 2**32, abs=1.5)


class Contrary(agents.QLearning):
    def exploit(self, key, state, obs):
        return jnp.argmin(self.values(state, obs))


class Unsure(agents.QLearning):
    def final_policy(self, state, obs):
        return jnp.array([0.25, 0.75])


class Masked(agents.QLearning):
    def init(self, key, spec):
        return agents.QTable(jnp.array([[0, -jnp.inf]]))


@pytest.mark.slow
def test_regret_is_that_of_what_the_agent_plays():
    env = envs.from_mdp(MDP.from_outcomes([[[(1, 0, 3, True)], [(1, 0, -7, True)]]]))
    runs = rljax.sweep(env, [Contrary(), Unsure(), Masked()], steps=500, eval_episodes=2000).runs
    assert_allclose(runs["regret"], [10, 7.5, 0])
    assert_allclose(runs["greedy_return"], [-7, -4.5, 3], atol=0.3)
    assert not runs["diverged"].any()


@pytest.mark.slow
def test_dqns_loss_is_missing_in_the_warm_up():
    agent = agents.DQN(hidden=4, capacity=64, batch_size=4, num_envs=2, warmup=45, train_every=10)
    loss = rljax.train(jax.random.key(0), envs.make("cartpole"), agent, 100, points=10)[1].curves["loss"]
    assert np.isnan(loss[:4]).all() and (loss[4:] > 0).all()
