"""Learning curves from Sutton and Barto, 2nd edition: read off its plots, or from independent simulations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rljax
from rljax import agents


def by_config(result, values):
    return np.asarray(values).reshape(len(result.configs), len(result.seeds), -1).mean(axis=1).squeeze()


def test_cliff_walking_figure_6_3():
    vary = {"step_size": [0.1, 0.5, 1.0], "discount": 1}
    result = rljax.sweep(
        "cliff-walking", ["sarsa", "q-learning", "expected-sarsa"], vary=vary, seeds=1000, episodes=100
    )
    expected = [-139.3, -71.2, -72.0, -150.1, -80.8, -74.5, -134.0, -56.2, -44.1]
    assert_allclose(by_config(result, result.runs["mean_return"]), expected, atol=2)
    assert (result.runs["episodes"] == 100).all()
    assert_allclose(result.curves["length"].sum(axis=1), result.runs["steps"])
    looping = np.isinf(result.runs["regret"])
    assert looping.any() and not result.runs["regret"].isna().any()


@pytest.mark.slow
def test_random_walk_example_6_2():
    start = {"initial_value": 0.5, "discount": 1}
    learners = [
        agents.TD(step_size=0.05, **start),
        agents.TD(step_size=0.1, **start),
        agents.MonteCarlo(step_size=0.02, **start),
    ]
    result = rljax.sweep("random-walk", learners, seeds=1000, episodes=100)
    assert_allclose(by_config(result, result.runs["value_error"]), [0.035, 0.054, 0.080], atol=0.004)
    assert_allclose(result.curves["value_error"][:, -1], result.runs["value_error"], rtol=1e-5)
    assert result.curves["value_error"][:, 0].mean() == pytest.approx(np.sqrt(1 / 18), abs=0.01)


@pytest.mark.slow
def test_maximization_bias_example_6_7():
    result = rljax.sweep(
        "maximization-bias", ["q-learning", "double-q"], vary={"discount": 1}, seeds=4000, episodes=100
    )
    share_of_left = by_config(result, result.curves["length"] - 1)
    assert_allclose(share_of_left[:, [49, 99]], [[0.836, 0.469], [0.145, 0.097]], atol=0.035)


@pytest.mark.slow
def test_dyna_maze_example_8_1():
    vary = {"planning_steps": [0, 5, 50], "discount": 0.95}
    lengths = rljax.sweep("dyna-maze", "dyna-q", vary=vary, seeds=400, episodes=5, exact=False).curves["length"]
    assert_allclose(lengths.reshape(3, 400, 5).mean(axis=1)[:, 4], [258, 23.8, 17.5], rtol=0.2)
    assert lengths[:400, 0].mean() == pytest.approx(868.7, rel=0.12)
