import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from rljax import UsageError, replay

KEY = jax.random.key(0)
add = jax.jit(replay.add)


def items(numbers):
    numbers = np.asarray(numbers, np.int32)
    image = np.broadcast_to(numbers[:, None, None], (len(numbers), 2, 3)).astype(np.uint8)
    return {"number": numbers, "rest": (image, numbers % 2 == 0, np.float16(numbers), -numbers)}


EXAMPLE = jax.tree.map(lambda leaf: leaf[0], items([0]))


@pytest.mark.slow
@given(st.lists(st.sampled_from([1, 3, 4, 7]), min_size=1, max_size=8))
def test_the_ring_holds_the_newest_items(sizes):
    buffer, newest, made = replay.init(EXAMPLE, 7), collections.deque(maxlen=7), 1
    for size in sizes:
        buffer = add(buffer, items(range(made, made + size)))
        newest.extend(range(made, made + size))
        made += size
    batch = jax.jit(replay.sample, static_argnums=2)
    drawn = jax.vmap(lambda key: batch(key, buffer, 7))(jax.random.split(KEY, 40))
    drawn = jax.tree.map(lambda leaf: np.concatenate(leaf), jax.device_get(drawn))
    assert set(drawn["number"].tolist()) == set(newest)
    jax.tree.map(lambda got, wanted: assert_array_equal(got, wanted, strict=True), drawn, items(drawn["number"]))


def test_small_dtypes_stay_small():
    assert sum(part.nbytes for part in replay.init(EXAMPLE, 1000).storage.values()) == 1000 * (4 + 6 + 1 + 2 + 4)


@pytest.mark.slow
def test_priorities_set_the_frequencies_and_weights():
    buffer = replay.add(replay.init(np.int32(0), 10_000, prioritised=True), np.arange(4, dtype=np.int32))
    buffer = replay.update_priorities(buffer, np.arange(4), np.array([1.0, 2, 3, 4]))
    buffer = replay.add(buffer, np.int32([4]))
    drawn, slots, weights = jax.jit(replay.sample_prioritised, static_argnums=2)(KEY, buffer, 10_000, 0.5)
    priorities = np.array([1, 2, 3, 4, 4])
    assert_array_equal(drawn, slots)
    assert_allclose(np.bincount(drawn) / 10_000, priorities / 14, atol=0.015)
    assert_allclose(weights, priorities[drawn] ** -0.5, rtol=1e-5)


@pytest.mark.slow
def test_empty_slots_never_come_back_after_a_million_updates():
    buffer = replay.init(np.float32(0), 1000, prioritised=True)
    buffer = buffer.replace(storage=jax.tree.map(lambda stored: stored * np.nan, buffer.storage))
    buffer = replay.add(buffer, np.ones(137, np.float32))

    def churn(buffer, key):
        drawn, slots, _ = replay.sample_prioritised(key, buffer, 100)
        wild = (10 ** jax.random.uniform(key, (101,), minval=-8, maxval=8)).at[:2].set(jnp.array([0, jnp.nan]))
        return replay.update_priorities(buffer, jnp.append(slots, 500), wild), drawn.sum()

    buffer, sums = jax.jit(lambda buffer: jax.lax.scan(churn, buffer, jax.random.split(KEY, 10_000)))(buffer)
    assert_array_equal(sums, 100)
    assert_allclose(buffer.priorities[-1].sum(), np.float64(buffer.priorities[0]).sum(), rtol=1e-6)


def test_a_scan_updates_the_buffer_in_place():
    def fill(buffer):
        def step(buffer, key):
            buffer = replay.add(buffer, jnp.ones((3, 8)))
            return buffer, replay.sample(key, buffer, 4)

        return jax.lax.scan(step, buffer, jax.random.split(KEY, 5))

    buffers = jax.eval_shape(jax.vmap(lambda _: replay.init(jnp.zeros(8), 100_000)), jnp.arange(2))
    program = jax.jit(jax.vmap(fill), donate_argnums=0).lower(buffers).compile()
    assert program.memory_analysis().temp_size_in_bytes < 100_000


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda buffer: replay.add(buffer, {"x": np.zeros((1, 3), np.uint8)}), r"items\['x'\] has shape \(1, 3\)"),
        (lambda buffer: replay.add(buffer, {"x": np.zeros(2, np.uint8)}), "leading axis"),
        (lambda buffer: replay.add(buffer, {"x": np.zeros((1, 2), np.float32)}), "dtype float32.*uint8"),
        (lambda buffer: replay.add(buffer, {"y": np.zeros((1, 2), np.uint8)}), "structure"),
        (lambda buffer: replay.add(buffer, {"x": np.zeros((5, 2), np.uint8)}), "larger than the capacity"),
        (lambda buffer: replay.sample(KEY, buffer, 5), "larger than the capacity"),
        (lambda buffer: replay.sample(KEY, buffer, 2), "empty"),
        (lambda buffer: replay.update_priorities(buffer, [0], [1.0]), "prioritised=True"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(UsageError, match=message):
        misuse(replay.init({"x": np.zeros(2, np.uint8)}, 4))
