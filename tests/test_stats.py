import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import rljax
from rljax import Result, UsageError, aggregates, plots, search, stats

GENERATOR = np.random.default_rng(0)


def made_up(configurations, returns, **columns):
    """A result whose `[configurations, seeds]` final returns are given."""
    returns = np.array(returns, float)
    filled = {"steps": 10, "episodes": 1, "mean_return": returns, "final_return": returns, "diverged": False, **columns}
    arrays = {f"column.{name}": np.broadcast_to(values, returns.shape).ravel() for name, values in filled.items()}
    labels = {"env": ["world"] * len(returns), "agent": ["learner"] * len(returns), **configurations}
    specification = {"seeds": returns.shape[1], "steps": 10, "configurations": labels}
    return Result({"specification": specification}, {**arrays, "curve.return": returns.reshape(-1, 1) * np.arange(10)})


def test_estimates_and_intervals_agree_with_scipy():
    samples = np.random.default_rng(1).exponential(size=203)
    functions = {"mean": np.mean, "median": np.median, "iqm": lambda x, axis=-1: scipy.stats.trim_mean(x, 0.25, axis)}
    for name, function in functions.items():
        theirs = scipy.stats.bootstrap([samples], function, method="percentile", rng=0).confidence_interval
        estimate, *bounds = stats.interval(samples, name)
        assert estimate == pytest.approx(function(samples))
        assert_allclose(bounds, theirs, rtol=0.04)


@pytest.mark.parametrize("statistic", stats.STATISTICS)
@pytest.mark.parametrize("size", [2, 3, 4, 6, 10, 64, 1000])
def test_intervals_cover_the_truth_95_times_in_100_or_are_left_out(statistic, size):
    _, low, high = stats.interval(np.random.default_rng(size).normal(3, 2, (2000, size)), statistic)
    if statistic == "median" and size < 6:
        assert np.isnan([low, high]).all()
    else:
        assert np.mean((low <= 3) & (high >= 3)) == pytest.approx(0.95, abs=0.03)


def test_the_mean_of_symmetric_samples_gets_students_interval():
    samples = [1, 4, 5, 6, 9]
    assert_allclose(stats.interval(samples)[1:], scipy.stats.ttest_1samp(samples, 0).confidence_interval())
    assert np.isnan([*stats.interval([3])[1:], *stats.interval([1, 2, -np.inf])[1:]]).all()


def test_pooled_intervals_and_ties_count_the_variation_between_worlds():
    generator, covered, tied = np.random.default_rng(4), [], []
    for _ in range(100):
        returns = generator.normal(size=(16, 1)) + generator.normal(0, 0.1, (16, 32))
        result = made_up({"env": list("aabbccddeeffgghh"), "rate": [1, 2] * 8}, returns)
        rows, (_, low, high) = result.summary(pool_envs=True), result.compare({"rate": 1}, {"rate": 2})
        covered += [*((rows["mean_low"] < 0) & (rows["mean_high"] > 0)), low < 0 < high]
        tied.append(rows["tied_with_best"].all())
    assert np.mean(covered) == pytest.approx(0.95, abs=0.035) and np.mean(tied) >= 0.9


def test_pairing_finds_a_difference_that_the_seeds_noise_would_hide():
    noise = np.random.default_rng(2).normal(0, [[10], [0.1], [0.1], [0.1]], (4, 30))
    result = made_up({"rate": [1, 2, 3]}, noise[0] + noise[1:] + [[0], [1], [1]])
    assert_allclose(result.compare({"rate": 2}, {"rate": 1}), [1, 0.95, 1.05], atol=0.06)
    assert result.summary().set_index("rate")["tied_with_best"].to_dict() == {1: False, 2: True, 3: True}
    with pytest.raises(UsageError, match="matches 3 configurations"):
        result.compare({"agent": "learner"}, {"rate": 1})


def test_among_equal_configurations_few_are_called_worse():
    trials = np.random.default_rng(3).normal(size=(100, 50, 16))
    assert np.mean([stats.tied_with_best(scores, scores.mean(axis=1).argmax())[0] for scores in trials]) >= 0.95


def test_one_huge_loss_does_not_excuse_a_row_that_loses_everywhere():
    scores = np.array([[1, 1, 1, 1, 1], [0.1, 0.2, 0.1, 0.15, -300]])
    assert stats.tied_with_best(scores, 0).tolist() == [True, False]


def test_only_rows_that_end_alike_are_put_in_order_of_speed():
    final = np.random.default_rng(5).normal(0, 0.1, (4, 20))
    final += [[10.01], [10], [5.01], [5]] - final.mean(axis=1, keepdims=True)
    result = made_up({"rate": [1, 2, 3, 4]}, final, mean_return=np.array([[1], [2], [3], [4]]))
    assert result.summary()["rate"].tolist() == [2, 1, 4, 3]
    assert result.summary("final_return")["rate"].tolist() == [1, 2, 3, 4]


def test_failed_runs_are_counted_and_never_help():
    returns = [[1, 1, 1, 1], [9, 9, 9, np.nan], [9, 9, 9, 9]]
    diverged, regret = np.arange(12).reshape(3, 4) >= 10, [[0, 0, 0, 1], [0, 0, np.inf, 0], [0, 0, np.nan, np.nan]]
    result = made_up({"rate": [1, 2, 3]}, returns, diverged=diverged, regret=regret)
    expected = {"rate": [1, 2, 3], "mean": [1, -np.inf, -np.inf], "median": [1, 9, -np.inf], "diverged": [0, 0, 2]}
    expected |= {"no_episode": [0, 1, 0], "optimal": [0.75, 0.75, 0.5], "regret": [0.25, np.inf, np.inf]}
    assert result.summary()[list(expected)].to_dict("list") == expected
    assert result.summary()["tied_with_best"].tolist() == [True, False, False]
    assert result.summary("regret")["rate"].tolist() == [1, 2, 3]


def test_environments_can_be_pooled():
    result = made_up({"env": list("aabb"), "rate": [1, 2, 1, 2]}, [[1], [5], [3], [9]])
    assert result.summary(pool_envs=True)[["rate", "runs", "mean"]].values.tolist() == [[2, 2, 7], [1, 2, 2]]


def test_searches_fill_their_ranges():
    space = {"rate": search.log(1e-4, 1), "n": search.linear(1, 4, whole=True), "loss": ["a", "b"]}
    table = pd.DataFrame(search.sobol(space, 64))
    assert np.histogram(np.log10(table["rate"]), 4, (-4, 0))[0].tolist() == [16] * 4
    assert table["n"].value_counts().to_dict() == dict.fromkeys([1, 2, 3, 4], 16)
    assert search.random(space, 5, seed=1) == search.random(space, 5, seed=1) != search.random(space, 5, seed=2)
    with pytest.raises(UsageError, match="above 0"):
        search.log(0, 1)


@pytest.mark.parametrize("grid", [True, False])
def test_plots_stay_small_with_hundreds_of_configurations(grid, tmp_path):
    rate, epsilon = np.indices((20, 15)).reshape(2, -1) + 1.0 if grid else 10 ** GENERATOR.uniform(-3, 0, (2, 300))
    returns = GENERATOR.normal(size=(300, 4)) - np.log(rate)[:, None] ** 2
    returns[0, 0] = np.nan
    result = made_up({"rate": rate, "epsilon": epsilon, "agent": [r"_$\bad{$"] * 300}, returns)
    legend = [text.get_text() for text in plots.curves(result, tmp_path / "a.png").axes[0].get_legend().texts]
    assert len(legend) == 9 and legend[-1] == "292 others"
    drawn = plots.sensitivity(result, "rate", tmp_path / "b.png").axes[0].lines[0].get_ydata()
    assert np.nanmax(drawn) == pytest.approx(np.nanmax(returns.mean(axis=1)))
    panel = plots.heatmap(result, "rate", "epsilon", tmp_path / "c.png").axes[0]
    assert (panel.images or panel.collections)[0].get_array().count() == 299


# rliable 1.2.0 gave these, with 20,000 resamples (3,000 for the probability of improvement).
FIRST = (np.arange(60).reshape(10, 6) * 37 % 101 / 80) ** 2
SECOND = (np.arange(48).reshape(8, 6) * 29 % 53 / 50).round(1)
RLIABLE = {
    "iqm": (0.41605729, 0.273, 0.590),
    "mean": (0.51586719, 0.403, 0.634),
    "median": (0.51647656, 0.378, 0.651),
    "optimality_gap": (0.53788542, 0.443, 0.631),
}


def test_statistics_across_worlds_are_rliables():
    pairs = [(aggregates.interval(FIRST, name, resamples=20_000), wanted) for name, wanted in RLIABLE.items()]
    pairs.append((aggregates.improvement(FIRST.round(1), SECOND, resamples=10_000), (0.4625, 0.35, 0.575)))
    for found, wanted in pairs:
        assert found.estimate == pytest.approx(wanted[0]) and found[1:] == pytest.approx(wanted[1:], abs=0.006)
    shares = np.array([[35, 26, 11], [28, 19, 6], [42, 34, 17]]) / 60
    np.testing.assert_allclose(aggregates.profile(FIRST, [0.25, 0.5, 1], resamples=20_000), shares, atol=1.01 / 60)
    assert np.isnan(aggregates.interval(FIRST[:1]).low)


@pytest.mark.parametrize("size", [46, 200])
def test_a_tolerance_band_holds_its_share_of_the_runs(size):
    _, low, high = stats.tolerance(np.random.default_rng(0).random((4000, size)))
    assert 0.94 < np.mean(high - low >= 0.9) < 0.995
    assert np.isnan(stats.tolerance(np.arange(45)).low)  # Wilks's table has 46


def test_worlds_are_compared_by_normalised_scores():
    result = rljax.sweep("windy", "sarsa", vary={"epsilon": [0.1, 0.2], "env.slip": [0, 0.5]}, seeds=2, steps=100)
    result.runs["cost"] = np.where(result.runs["env.slip"] > 0, 100, 1) * result.runs["epsilon"] * 10
    result.runs.loc[0, "cost"] = np.nan
    found = result.across_worlds("cost")
    assert found.bounds.to_dict("list") == {"worst": [2, 200], "best": [1, 100]}
    np.testing.assert_array_equal(found.scores, [[[0, 1], [1, 1]], [[0, 0], [0, 0]]])
    assert found.improvement({"epsilon": 0.1}, {"epsilon": 0.2}).estimate == 0.875
    fixed = result.across_worlds("cost", {"windy, slip=0": (4, 0), "windy, slip=0.5": (200, 0)})
    assert fixed.summary()["mean"].tolist() == [(0.75 + 0.5 + 0.5) / 4, 0.25]
