import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.random import threefry_2x32
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from rljax import Transition, models, policies, returns, schedules, td
from rljax.compiler import keys

Q = np.array([[1.0, 2.0], [4.0, 8.0]], np.float32)
STEP = Transition(obs=0, action=1, reward=3.0, next_obs=1)
DRAWS = 40_000


@pytest.mark.parametrize(
    ("update", "target"),
    [
        (lambda t: td.q_learning_update(Q, t, 0.5, 0.9), 8),
        (lambda t: td.sarsa_update(Q, t, 0, 0.5, 0.9), 4),
        (lambda t: td.expected_sarsa_update(Q, t, np.array([0.25, 0.75]), 0.5, 0.9), 7),
        (lambda t: td.double_q_update(np.stack([Q, [[0, 0], [9, 6]]], axis=1), t, 0, 0.5, 0.9)[:, 0], 6),
    ],
)
@pytest.mark.parametrize(("terminated", "truncated"), [(False, False), (True, False), (False, True)])
def test_updates_by_hand(update, target, terminated, truncated):
    expected = Q.copy()
    expected[0, 1] += 0.5 * (3 + 0.9 * target * (not terminated) - 2)
    assert_allclose(update(STEP._replace(terminated=terminated, truncated=truncated)), expected, rtol=1e-6)


def test_td0_by_hand_even_on_a_table_of_integers():
    assert_allclose(td.td0_update(np.array([1, 5]), STEP, step_size=0.5, discount=0.9), [4.25, 5])


def test_updates_can_be_differentiated_and_batched():
    def value(step_size, q):
        return td.q_learning_update(q, STEP, step_size, 0.9)[0, 1]

    with jax.numpy_rank_promotion("raise"):
        by_step, by_q = jax.jit(jax.vmap(jax.grad(value, (0, 1)), (0, None)))(jnp.array([0.1, 0.5]), Q)
    assert_allclose(by_step, 8.2, rtol=1e-6)
    assert_allclose(by_q[1], [[0, 0.5], [0, 0.45]], rtol=1e-6)


def test_a_batch_of_transitions_is_refused():
    with pytest.raises(AssertionError):
        td.q_learning_update(Q, Transition(*np.zeros((4, 2), int)), 0.5, 0.9)


@given(st.lists(st.tuples(st.floats(-9, 9), st.booleans()), min_size=5, max_size=5), st.floats(0, 1))
def test_returns_equal_a_loop(steps, discount):
    later, expected = 2.0, []
    for reward, terminated in reversed(steps):
        later = reward + (0 if terminated else discount * later)
        expected.insert(0, later)
    rewards, ends = map(np.array, zip(*steps, strict=True))
    assert_allclose(jax.jit(returns.discounted_returns)(rewards, discount, ends, 2.0), expected, atol=1e-4)


def test_the_return_of_the_lectures_best_episode():
    assert returns.discounted_return([0, 0, 10], 0.9) == pytest.approx(8.1)


def frequencies(sample, kind, size):
    stream = keys.stream(jax.random.key(1))
    make = jax.random.key if kind == "ordinary" else lambda number: keys.key_at(stream, number, 0)
    return np.bincount(jax.jit(jax.vmap(lambda number: sample(make(number))))(jnp.arange(DRAWS)), minlength=size)


TIED = np.array([1, 3, 3, -np.inf, 3], np.float32)
WIDE = np.arange(20, dtype=np.float32) // 18
SOFT = np.exp(TIED / 2) / np.exp(TIED / 2).sum()


@pytest.mark.parametrize("kind", ["ordinary", "from the loop"])
@pytest.mark.parametrize(
    ("policy", "arguments", "expected"),
    [
        ("greedy", (TIED,), [0, 1 / 3, 1 / 3, 0, 1 / 3]),
        ("epsilon_greedy", (TIED, 0.4), [0.1, 0.3, 0.3, 0, 0.3]),
        ("epsilon_greedy", (WIDE, 0.2), [0.01] * 18 + [0.41] * 2),
        ("softmax", (TIED, 2.0), SOFT),
    ],
)
def test_policies_sample_their_probabilities(policy, arguments, expected, kind):
    expected = np.array(expected, float)
    assert_allclose(getattr(policies, f"{policy}_probs")(*arguments), expected, atol=1e-6)
    counts = frequencies(lambda key: getattr(policies, policy)(key, *arguments), kind, len(expected))
    assert not counts[expected == 0].any()
    assert stats.chisquare(counts[expected > 0], DRAWS * expected[expected > 0] / expected.sum()).pvalue > 1e-3


def test_v_from_q_ignores_actions_that_are_never_taken():
    assert_allclose(policies.v_from_q([[1, -np.inf], [2, 4]], [[1, 0], [0.5, 0.5]]), [1, 3])


def test_schedules():
    steps = np.array([0, 5, 10, 99])
    assert_allclose(jax.jit(schedules.linear)(steps, 1.0, 0.2, 10), [1, 0.6, 0.2, 0.2], rtol=1e-6)
    assert_allclose(schedules.exponential(steps, 1.0, 0.01, 10), [1, 0.1, 0.01, 0.01], rtol=1e-5)
    assert_allclose(schedules.inverse_time(steps[:3], 0.6, 5), [0.6, 0.3, 0.2], rtol=1e-6)
    assert schedules.linear(0, 1.0, 0.25, 0) == 0.25


def test_threefry_is_the_published_one():
    words = np.random.default_rng(0).integers(2**32, size=4, dtype=np.uint32)
    assert_array_equal(keys.threefry(*words), threefry_2x32(tuple(words[:2]), words[2:]))
    assert_array_equal(keys.threefry(*np.zeros(4, np.uint32)), [0x6B200159, 0x99BA4EFE])  # Random123's known answer


def test_the_loops_keys_work_with_jax_random():
    @jax.jit
    def draws(key):
        key = keys.key_at(keys.stream(key), 3, 1)
        children = [key, *jax.random.split(key), jax.random.fold_in(key, 0)]
        return jnp.stack([jax.random.normal(child, (4000,)) for child in children])

    samples = np.asarray(draws(jax.random.key(0)))
    assert stats.kstest(samples.ravel(), "norm").pvalue > 1e-3
    assert np.abs(np.corrcoef(samples) - np.eye(4)).max() < 0.06


@pytest.mark.parametrize("width", [2, 3, 4, 5, 6, 7, 10, 13])
def test_vectorised_choices_equal_choices_made_one_at_a_time(width):
    """Short rows take the compiler's strided paths, in which it has had faults."""
    generator = np.random.default_rng(width)
    rows, numbers = np.float32(generator.integers(3, size=(70, width))), np.arange(70, dtype=np.int32)

    def choices(arguments):
        row, number = arguments
        key, seen = keys.key_at((np.uint32(1), np.uint32(2)), number, 0), Transition(0, 0, 1.0, number % 5)
        model = models.Model.empty(1, 1, width).observe(seen._replace(next_obs=number % 3))
        chosen = policies.greedy(key, row), policies.epsilon_greedy(key, row, 0.3), policies.sample(key, row + 1)
        return chosen, policies.greedy_probs(row), jax.lax.fori_loop(0, 2, lambda _, m: m.observe(seen), model).count

    together, singly = jax.jit(lambda given: (jax.vmap(choices)(given), jax.lax.map(choices, given)))((rows, numbers))
    jax.tree.map(assert_array_equal, together, singly)
