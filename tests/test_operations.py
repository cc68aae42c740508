"""Each operation of a kernel against XLA, at its edges."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

from tests.differential import assert_same, by_kernel

FLOATS = [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, -2.5, 3, 1e-3, -1e-20, 87.5, -104, 3e9, -3e9, 3e38, np.inf, -np.inf, np.nan]


def edges(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array(FLOATS, dtype)
    if dtype is bool:
        return np.array([False, True])
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, 31, 32, 33, -1, -2, -33, limits.min, limits.max]).astype(dtype)


def pairs(dtype):
    return np.array(list(itertools.product(edges(dtype), repeat=2)), dtype).T.copy()


COMPARISONS = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.max, lax.min]
ON_NUMBERS = [*COMPARISONS, lax.add, lax.sub, lax.mul, lax.div, lambda x, y: jnp.clip(x, y, 5), lambda x, y: -x]
ON_NUMBERS += [lambda x, y: jnp.sign(x), lambda x, y: abs(x), lambda x, y: jnp.square(x)]
ON_BITS = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lambda x, y: ~x]
ON_INTEGERS = [lax.rem, jnp.mod, jnp.floor_divide, lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
ON_INTEGERS += [lambda x, y: lax.population_count(x), lambda x, y: lax.clz(x)]
ROUNDINGS = [jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.sqrt, jnp.isfinite, jnp.signbit]
DTYPES = [bool, np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.float32, np.float64]


@pytest.mark.parametrize("dtype", DTYPES)
def test_elementwise_operations_at_their_edges(dtype):
    kind = np.dtype(dtype).kind
    functions = {"b": COMPARISONS + ON_BITS, "f": ON_NUMBERS}.get(kind, ON_NUMBERS + ON_BITS + ON_INTEGERS)
    functions = functions + [lax.mulhi] * (dtype in (np.int32, np.uint32))

    def everything(x, y):
        found = [function(x, y) for function in functions] + [x.astype(other) for other in DTYPES]
        return found + ([function(x) for function in ROUNDINGS] if kind == "f" else [])

    with jax.enable_x64(True):
        assert_same(everything, *pairs(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementary_functions_are_within_a_few_last_bits(dtype):
    drawn = np.random.default_rng(0).normal(size=(2, 3000)) * np.geomspace(1e-4, 40, 3000)
    x, y = np.concatenate([pairs(dtype), drawn.astype(dtype)], axis=1)
    names = ["exp", "expm1", "log", "log1p", "tanh", "exp2", "log2"]
    with jax.enable_x64(True), np.errstate(all="ignore"):
        found = by_kernel(lambda x, y: [*(getattr(jnp, name)(x) for name in names), x**y, jax.nn.sigmoid(x)], x, y)
        wide = x.astype(np.longdouble)
        expected = [*(getattr(np, name)(wide) for name in names), wide**y, 1 / (1 + np.exp(-wide))]
        for name, ours, exact in zip([*names, "power", "sigmoid"], found, expected, strict=True):
            bits = 1000 if (name, dtype) == ("power", np.float64) else 100 if name == "exp2" else 3  # JAX 0.11's
            limits = np.finfo(dtype)
            assert_allclose(ours, exact.astype(dtype), rtol=bits * limits.eps, atol=limits.tiny, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sines_are_within_a_few_last_bits(dtype):
    drawn = np.random.default_rng(0).normal(size=3000) * np.geomspace(1e-4, 1e7, 3000)
    x = np.concatenate([drawn, np.arange(-9, 9) * np.pi / 2, [0, np.inf, np.nan, 1e30]]).astype(dtype)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        for ours, exact in zip(by_kernel(lambda x: [jnp.sin(x), jnp.cos(x)], x), (np.sin, np.cos), strict=True):
            assert_allclose(ours[:-1], exact(x[:-1].astype(np.longdouble)).astype(dtype), 3 * np.finfo(dtype).eps)
            assert abs(ours[-1]) <= 1


def test_the_remainder_of_floats_is_exact():
    drawn = np.random.default_rng(0).normal(size=(2, 3000)) * 10 ** np.random.default_rng(1).uniform(-15, 30, (2, 3000))
    assert_same(lambda x, y: [lax.rem(x, y), x % y], *np.concatenate([pairs(np.float32), np.float32(drawn)], axis=1))


@pytest.mark.slow
def test_random_numbers_are_jaxs():
    def draws(seed):
        key = jax.random.key(seed)
        keys = jax.random.split(jax.random.fold_in(key, 3), 30)
        exact = jax.random.uniform(keys[seed], (40,)), jax.random.randint(key, (3,), 0, 9), jax.random.bernoulli(key)
        return (
            *exact,
            jax.random.normal(key, (500,)),
            jax.random.categorical(key, jnp.arange(5.0)),
            jax.random.exponential(key),
        )

    assert_same(draws, np.arange(11, dtype=np.int32), rtol=2e-5)


def rearranged(x, i, j):
    rows, columns = x.shape
    picks = jnp.stack([i, j, 1, i])
    yield from (x.T, x[::-1, 1:], x[1::2, ::2], x.reshape(columns, rows) + 1, jnp.concatenate([x, x[:1] * 2, x]))
    yield from (lax.pad(x, 9.0, [(1, -1, 1), (-1, 2, 0)]), jnp.roll(x, i, 0), jnp.tile(x[0], 9), x[i], x[:, j], x[i, j])
    yield from (
        x[picks],
        x[picks, picks],
        x.at[picks].get(mode="fill", fill_value=-5),
        lax.dynamic_slice(x, (i, j), (2, 2)),
    )
    yield from (
        jnp.take_along_axis(x, x.argmax(axis=1)[:, None], axis=1),
        jax.vmap(lambda row: row[j])(x),
        x[x.argmin(axis=1), 0],
    )
    yield from (x.at[i].set(7), x.at[i, j].add(2), x.at[:, j].mul(3), x.at[picks].add(1), x.at[picks, 1].max(picks))
    yield from (
        x.at[x.argmax(axis=1), x.argmin(axis=1)].add(x[:, 0]),
        jax.vmap(lambda row, k: row.at[k].set(0))(x, x.argmax(axis=1)),
    )
    yield from (
        lax.dynamic_update_slice(x, x[1:] * 2, (i, j)),
        x.at[i].set(1, mode="clip"),
        jnp.zeros(3).at[x.astype(int).ravel()].add(1),
    )
    yield from (
        x.sum(),
        x.max(axis=0),
        x.sum(axis=1),
        (x > 0).all(axis=0),
        (x > 8).any(),
        x.argmax(),
        x[0] @ x[1],
        x[:2, :3] @ x[:2, :3].T,
    )
    yield from (
        jnp.cumsum(x, axis=0),
        lax.cummax(x, 1, reverse=True),
        jnp.searchsorted(jnp.arange(rows), x[0, 0]),
        x.view(jnp.int32),
    )
    yield from (
        x * np.arange(x.size, dtype=np.float32).reshape(x.shape),
        jnp.where(np.arange(rows)[:, None] % 3 == 0, x, 0),
        x[:0],
        x[:0].sum(),
    )


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3, 4), (21, 6)], ids=["in registers", "in memory"])
@pytest.mark.parametrize("shared", [False, True])
def test_indexing_and_reducing_with_indices_out_of_range(shape, shared):
    i, j = np.array([[0, 2, 1, -1, 3, 21, -30, 2**31 - 1, -(2**31)], [0, 3, 9, 1, -2, 2, 6, 1, 2**30]], np.int32)
    x = np.random.default_rng(0).integers(-9, 10, shape if shared else (len(i), *shape)).astype(np.float32)
    assert_same(
        lambda *given: list(rearranged(*given)),
        x,
        i,
        j,
        own=[not shared, True, True],
        widths=[4 if shared else 1, 8][shared:],
    )
