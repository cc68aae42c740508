"""The kernel against XLA: each operation at its edges, and seeded random programs."""

import functools
import itertools
import mmap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from rljax.compiler.cache import cached
from rljax.compiler.fused import fused_vmap
from rljax.compiler.kernels import Kernel
from rljax.compiler.program import Unsupported

FLOATS = [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, -2.5, 3, 1e-3, -1e-20, 87.5, -104, 3e9, -3e9, 3e38, np.inf, -np.inf, np.nan]


def edges(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array(FLOATS, dtype)
    if dtype is bool:
        return np.array([False, True])
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, 31, 32, 33, -1, -2, -33, limits.min, limits.max]).astype(dtype)


def by_kernel(function, *arrays, own=None, width=8):
    """It raises rather than falls back. The results lie between guards, which must stay as they were."""
    arrays, own = [np.asarray(array) for array in arrays], own or [True] * len(arrays)
    shapes = [jax.ShapeDtypeStruct(array.shape[mine:], array.dtype) for array, mine in zip(arrays, own, strict=True)]
    kernel = Kernel(lambda *arguments: jax.tree.leaves(function(*arguments)), shapes, own)
    before, runs = [array.copy() for array in arrays], len(arrays[own.index(True)])
    guarded = [np.full((runs + 2, *each.shape), 1, each.dtype) for each in kernel.results]
    kernel.run_on_cpu(arrays, [array[1:-1] for array in guarded], width)
    assert all((array[[0, -1]] == 1).all() for array in guarded)
    assert all(old.tobytes() == new.tobytes() for old, new in zip(before, arrays, strict=True))
    return [array[1:-1] for array in guarded]


def by_xla(function, *arrays, own=None):
    """A run at a time, since XLA drops and clamps indices differently under `vmap`."""
    own = own or [True] * len(arrays)

    def one(run):
        return function(*(jnp.asarray(a)[run] if mine else a for a, mine in zip(given, own, strict=True)))

    @jax.jit
    def every(*traced):
        given[:] = traced
        return lax.map(one, jnp.arange(len(arrays[own.index(True)])))

    given = []
    return jax.tree.leaves(every(*arrays))


def assert_same(function, *arrays, own=None, widths=(1, 8), **tolerance):
    expected = by_xla(function, *arrays, own=own)
    for width in widths:
        for number, pair in enumerate(zip(by_kernel(function, *arrays, own=own, width=width), expected, strict=True)):
            check = functools.partial(assert_allclose, **tolerance) if tolerance else assert_array_equal
            check(*pair, strict=True, err_msg=f"result {number} at width {width}")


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
            bits = 1000 if (name, dtype) == ("power", np.float64) else 100 if name == "exp2" else 3  # JAX 0.10's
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


def random_program(seed):
    """Loops and branches that differ between runs, over tables that are shared, swapped, and read after a write."""
    generator = np.random.default_rng(seed)

    def statement(depth):
        kind = generator.choice(13 if depth < 2 else 9)
        a, b, c = generator.permutation(3)
        m, n = generator.integers(3, size=2)
        inner = [block(depth + 1) for _ in range(3)] if kind > 8 else []

        def apply(tables, numbers):
            t, x = list(tables), list(numbers)
            row, column = x[m] % 9, x[n] % 4
            if kind == 0:
                t[a] = t[a].at[row, column].add(x[n] + 1)
            elif kind == 1:
                t[a], x[m] = t[a].at[row].set(t[b][column] + 1), x[m] + t[a][row, column]
            elif kind == 2:
                t[a], t[b] = t[b], t[a]
            elif kind == 3:
                t[a] = t[b].at[row, 0].set(x[m])
            elif kind == 4:
                t[a] = t[a][::-1] + t[c]
            elif kind == 5:
                t[a], t[b] = t[a] * 3 + t[b], t[a] - x[n]
            elif kind == 6:
                x[m] = x[n] * 5 + t[a].sum() + t[b][row].max()
            elif kind == 7:
                t[a] = jnp.where(x[m] % 2 == 0, t[a].at[x[n] % 11].add(2), t[a])
            elif kind == 8:
                t[a] = t[b]
            elif kind == 9:
                t, x = lax.fori_loop(0, x[m] % 4, lambda _, both: inner[0](*both), (t, x))
            elif kind == 10:
                t, x = lax.switch(x[m] % 3, inner, t, x)
            elif kind == 11:
                t, x = lax.cond(x[n] % 3 == 0, inner[0], lambda t, x: (t, x), t, x)
            else:

                def turn(both, k):
                    later, counts = inner[0](*both)
                    later[a] = later[a].at[k].add(tables[b][k + 1])
                    return (later, counts), later[c][k]

                (t, x), seen = lax.scan(turn, (t, x), jnp.arange(5))
                x[n] += seen.sum()
            return t, x

        return apply

    def block(depth):
        statements = [statement(depth) for _ in range(6 if depth == 0 else generator.integers(1, 4))]
        return lambda t, x: functools.reduce(lambda both, each: each(*both), statements, (t, x))

    main = block(0)
    return lambda own, shared, x, same: main([own, shared, own * 2], [x[0], x[1], same])


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= 8)) for n in range(60)])
def test_random_programs(seed):
    generator, (runs, width) = np.random.default_rng(seed), [(5, 1), (13, 8), (19, 16), (6, 4)][seed % 4]
    arrays = [generator.integers(0, 50, shape).astype(np.int32) for shape in [(runs, 9, 4), (9, 4), (runs, 2), ()]]
    assert_same(random_program(seed), *arrays, own=[True, False, True, False], widths=[width])


def walk(key, rate):
    def step(time, table):
        place = jax.random.randint(jax.random.fold_in(key, time), (), 0, 30)
        return table.at[place].add(rate * (1 - table[place]))

    return {"table": lax.fori_loop(0, 50, step, jnp.zeros(30)), "key": jax.random.fold_in(key, 1)}


@pytest.mark.slow
def test_fused_vmap_is_vmap():
    keys, rates = jax.random.split(jax.random.key(0), 21), jnp.array([0.5, 0.25, 1.0])
    found = []
    for vmap in (fused_vmap, jax.vmap):
        nested = jax.jit(jax.vmap(vmap(walk, (0, None)), (None, 0), 1))
        found.append((nested(keys, rates), "callback" in nested.lower(keys, rates).as_text()))
    (ours, is_kernel), (theirs, _) = found
    assert is_kernel and (ours["key"] == theirs["key"]).all()
    assert_allclose(ours["table"], theirs["table"], rtol=1e-6)
    assert_array_equal(fused_vmap(walk, (0, None))(keys[:2], 0.5)["table"], ours["table"][:2, 0])


@pytest.mark.slow
def test_derivatives_and_what_is_not_covered_go_through_xla():
    keys, x = jax.random.split(jax.random.key(0), 3), np.random.default_rng(0).normal(size=(3, 20, 20))
    slopes = [
        jax.grad(lambda rate, v=v: v(walk, (0, None))(keys, rate)["table"].sum())(0.3) for v in (fused_vmap, jax.vmap)
    ]
    assert slopes[0] == pytest.approx(slopes[1])
    for function, reason in [
        (lambda x: x @ x, "matrices"),
        (jnp.sort, "sort"),
        (lambda x: x.astype("bfloat16"), "bf16"),
    ]:
        with pytest.raises(Unsupported, match=reason):
            by_kernel(function, x.astype(np.float32))
        assert_array_equal(jax.jit(fused_vmap(function))(x), jax.jit(jax.vmap(function))(x))


def test_kernels_load_in_a_process_whose_addresses_are_scattered():
    """With a small code model, this aborts the process."""
    kept = []
    for factor in range(40):
        pages = [mmap.mmap(-1, 4096) for _ in range(3)]
        kept += [pages[0], pages[2], mmap.mmap(-1, 3 * 2**30, prot=0)]
        pages[1].close()
        (found,) = by_kernel(lambda x, factor=factor: jnp.exp(x * factor), np.float32([0.5]))
        assert_allclose(found, np.exp(factor / 2), rtol=1e-6)


@pytest.mark.parametrize("turns", [0, 1, 64, 131])
def test_numbers_that_are_made_ahead_belong_to_their_turns(turns):
    def walk(seed, first):
        def step(time, table):
            word = jax.random.bits(jax.random.fold_in(jax.random.key(seed), time))
            return table.at[word % 20].add(word // 7 + table[time % 20])

        return lax.fori_loop(first, first + turns, step, jnp.zeros(20, jnp.uint32))

    kernel = Kernel(lambda *given: [walk(*given)], [jax.ShapeDtypeStruct((), np.int32)] * 2, [True] * 2)
    assert kernel.source(1, True).scratch_bytes > kernel.source(1).scratch_bytes
    assert_same(walk, np.int32([1, 2, 3]), np.int32([0, -70, 2**31 - 140]))


def test_large_arrays_that_are_closed_over_are_read():
    near, far = np.arange(3000, dtype=np.float32), jnp.arange(4000.0)
    assert_same(lambda place: jnp.asarray(near)[place] + jax.jit(lambda i: far[i + 1])(place), np.int32([0, 2999, 7]))


def test_an_output_may_have_no_batch_axis():
    sums, double = jax.jit(fused_vmap(lambda x, y: (x + y, 2 * y), (0, None), (0, None)))(jnp.ones(3), 2.0)
    assert sums.tolist() == [3, 3, 3] and double.tolist() == 4


def test_machine_code_is_cached_and_a_damaged_entry_is_made_again(tmp_path, request):
    request.addfinalizer(
        functools.partial(jax.config.update, "jax_compilation_cache_dir", jax.config.jax_compilation_cache_dir)
    )
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    assert [cached("kernel", lambda code=code: code) for code in (b"first", b"second")] == [b"first"] * 2
    (entry,) = tmp_path.glob("*/*")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cached("kernel", lambda: b"third") == b"third"
