"""One function as a kernel and by XLA, to be compared."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from rljax.compiler.kernels import Kernel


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
