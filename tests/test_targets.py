"""Multi-step and distributional targets, against plain loops and rlax."""

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

from rljax import UsageError, distributional, policy_gradient, replay, returns
from rljax.compiler import keys

RANDOM = np.random.default_rng(0)
REWARDS, VALUES, NEXT_VALUES = RANDOM.normal(size=(3, 7, 7))
TERMINATED, TRUNCATED = RANDOM.random((2, 7, 7)) < 0.2


@pytest.mark.parametrize("discount", [0.9, RANDOM.random(7), RANDOM.random((7, 7))], ids=["one", "by step", "each"])
def test_lambda_returns_and_advantages_equal_plain_loops(discount):
    each, decay = np.broadcast_to(np.transpose(discount), (7, 7)).T, 0.7
    targets, advantages = np.zeros((2, 8, 7))
    for t, b in np.ndindex(7, 7):
        t = 6 - t
        gamma, carries = each[t, b] * (not TERMINATED[t, b]), decay * (t < 6 and not TRUNCATED[t, b])
        targets[t, b] = REWARDS[t, b] + gamma * ((1 - carries) * NEXT_VALUES[t, b] + carries * targets[t + 1, b])
        advantages[t, b] = REWARDS[t, b] + gamma * (NEXT_VALUES[t, b] + carries * advantages[t + 1, b]) - VALUES[t, b]
    rest = discount, decay, TERMINATED, TRUNCATED
    assert_allclose(returns.lambda_returns(REWARDS, NEXT_VALUES, *rest), targets[:7], atol=1e-5)
    assert_allclose(returns.gae(REWARDS, VALUES, NEXT_VALUES, *rest), advantages[:7], atol=1e-5)
    alone = returns.lambda_returns(
        REWARDS[:, 0], NEXT_VALUES[:, 0], each[:, 0], decay, TERMINATED[:, 0], TRUNCATED[:, 0]
    )
    assert_allclose(alone, targets[:7, 0], atol=1e-5)


@pytest.mark.slow
def test_they_equal_rlaxs():
    rlax = pytest.importorskip("rlax")
    rewards, values, ended = np.float32(REWARDS[0]), np.float32([*VALUES[0], 0.3]), TERMINATED[0]
    discounts, atoms = np.float32(0.9 * ~ended), np.linspace(-2, 2, 7, dtype=np.float32)
    probs, logs = np.float32(scipy.special.softmax(VALUES, axis=1)), np.float32(VALUES / 4)
    levels = np.float32(np.arange(7) + 0.5) / 7
    pairs = [
        (
            returns.lambda_returns(rewards, values[1:], 0.9, 0.8, ended),
            rlax.lambda_returns(rewards, discounts, values[1:], 0.8),
        ),
        (
            returns.gae(rewards, values[:-1], values[1:], 0.9, 0.8, ended),
            rlax.truncated_generalized_advantage_estimation(rewards, discounts, 0.8, values),
        ),
        (
            policy_gradient.ppo_loss(logs[0], logs[1], rewards),
            rlax.clipped_surrogate_pg_loss(np.exp(logs[0] - logs[1]), rewards, 0.2),
        ),
        (
            distributional.categorical_target(atoms, probs, rewards, 0.9, ended),
            [
                rlax.categorical_l2_project(r + g * atoms, p, atoms)
                for r, g, p in zip(rewards, discounts, probs, strict=True)
            ],
        ),
        *(
            (
                distributional.quantile_loss(atoms, rewards, huber),
                rlax.quantile_regression_loss(atoms, levels, rewards, huber),
            )
            for huber in (0.0, 1.0)
        ),
    ]
    for ours, theirs in pairs:
        assert_allclose(ours, theirs, atol=1e-5)


def test_distributional_targets_by_hand():
    found = distributional.categorical_target([0, 1, 2], [[0.5, 0, 0.5]] * 3, [0.5, 5, 1], 0.5, [False, False, True])
    assert_allclose(found, [[0.25, 0.5, 0.25], [0, 0, 1], [0, 1, 0]])
    assert_allclose(distributional.quantile_target([[2, 4]] * 2, [1, 1], [0.5, 0.5], [False, True]), [[2, 3], [1, 1]])


def test_log_probabilities_and_entropies_are_scipys():
    logits = np.array([1.0, -np.inf, -0.5])
    probs = scipy.special.softmax(logits)
    assert_allclose(policy_gradient.softmax_terms(logits, 2), [np.log(probs[2]), scipy.stats.entropy(probs)], rtol=1e-6)
    assert np.isfinite(jax.grad(lambda x: 100 * sum(policy_gradient.softmax_terms(x, 2)))(logits)).all()
    normal = scipy.stats.multivariate_normal([1, 2], np.exp([-1.0, 0.6]))
    found = policy_gradient.normal_terms([1, 2], [-0.5, 0.3], [0, 2.5])
    assert_allclose(found, [normal.logpdf([0, 2.5]), normal.entropy()], rtol=1e-6)


@pytest.mark.parametrize("added", [9, 20, 33])
def test_sequences_never_cross_the_cursor_and_miss_no_start(added):
    buffer = replay.init(0, 20)
    for first in range(0, added, 3):
        buffer = replay.add(buffer, np.arange(first, min(first + 3, added), dtype=np.int32))
    sequences = replay.sample_sequences(jax.random.key(0), buffer, 500, length=3, stride=3)
    assert_array_equal(np.diff(sequences, axis=0), 3)
    assert set(sequences[0].tolist()) == set(range(max(0, added - 20), added - 6))
    with pytest.raises(UsageError, match="span 21 items"):
        replay.sample_sequences(jax.random.key(0), buffer, 1, length=11, stride=2)


def test_permutations_are_uniform():
    orders = np.asarray(keys.permutations(jax.random.key(0), 6000, 3))
    found, counts = np.unique(orders, axis=0, return_counts=True)
    assert (np.sort(found) == [0, 1, 2]).all() and len(found) == 6 and scipy.stats.chisquare(counts).pvalue > 0.01
