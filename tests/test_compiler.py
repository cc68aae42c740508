"""Whole programs as kernels, against XLA."""

import functools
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
from tests.differential import assert_same, by_kernel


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
