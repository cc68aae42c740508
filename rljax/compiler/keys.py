"""Cheap random numbers for the training loop.

The loop hands out JAX keys of a kind of its own: a 64-bit Threefry key with a 64-bit counter that has not been hashed
yet. Making one is free, one that goes unused costs nothing, and drawing a word from one is a single hash. They work
with `jax.random` like any other key.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rljax.compiler.xla.hints import computed_once

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_BELOW_ONE = np.float32(2.0**-31 * (1 - 2.0**-24))  # the largest words round up to 2**31
_BITS, _SPLIT, _FOLD = (np.uint32(use) for use in range(3))


@jax.jit
def threefry(k0: Any, k1: Any, x0: Any, x1: Any) -> tuple[jax.Array, jax.Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), unrolled so that XLA fuses it; JAX's is a loop on a CPU."""
    schedule = (k0, k1, k0 ^ k1 ^ np.uint32(0x1BD11BDA))
    x0, x1 = x0 + k0, x1 + k1
    for injection in range(1, 6):
        for turn in _ROTATIONS[:4] if injection % 2 else _ROTATIONS[4:]:
            x0 = x0 + x1
            x1 = x0 ^ ((x1 << turn) | (x1 >> (32 - turn)))
        x0, x1 = x0 + schedule[injection % 3], x1 + schedule[(injection + 1) % 3] + np.uint32(injection)
    return x0, x1


def _pack(*words: ArrayLike) -> jax.Array:
    return jnp.stack(jnp.broadcast_arrays(*(jnp.asarray(word).astype(jnp.uint32) for word in words)), axis=-1)


def _counters(shape: tuple[int, ...]) -> jax.Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)


def _random_bits(data: jax.Array, bit_width: int, shape: tuple[int, ...]) -> jax.Array:
    low, high = threefry(*data)
    if shape:
        low, high = threefry(*computed_once((low, high)), _counters(shape), _BITS)
    if bit_width == 64:
        return (high.astype(jnp.uint64) << 32) | low.astype(jnp.uint64)
    return low.astype(f"uint{bit_width}")


_DEFERRED = jax.extend.random.define_prng_impl(
    key_shape=(4,),
    seed=lambda seed: _pack(0, seed, 0, 0),
    split=lambda data, shape: _pack(*threefry(*data), _counters(shape), _SPLIT),
    fold_in=lambda data, message: _pack(*threefry(*data), message, _FOLD),
    random_bits=_random_bits,
    name="rljax_deferred_threefry",
    tag="rljax",
)
Stream = tuple[ArrayLike, ArrayLike]
"""The two words that fix all of a run's random numbers."""


def stream(key: jax.Array) -> Stream:
    """The stream that an ordinary key stands for."""
    if jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) and jax.random.key_impl(key) == _DEFERRED:
        return computed_once(threefry(*jax.random.key_data(key)))
    first, second = jax.random.bits(key, (2,), jnp.uint32)
    return first, second


def apart(key: jax.Array, number: ArrayLike) -> jax.Array:
    """`key` itself for the number 0, and an independent key for each other number."""
    if isinstance(number, int) and number == 0:
        return key
    return jnp.where(number == 0, key, jax.random.fold_in(jax.random.fold_in(key, 3), number))


def run_key(seed: ArrayLike, twin: ArrayLike) -> jax.Array:
    """The key of a run in a sweep, after `twin` other worlds with the same `noise_id`."""
    return apart(jax.random.key(seed), twin)


def key_at(stream: Stream, time: ArrayLike, purpose: ArrayLike) -> jax.Array:
    """The key for one `purpose` at one `time`. Every pair gives an independent one."""
    return jax.random.wrap_key_data(_pack(*stream, time, purpose), impl=_DEFERRED)


def given_to[T](function: Callable[..., T], key: jax.Array, *arguments: Any) -> T:
    """`function(key, *arguments)`; with an ordinary key if it insists on one, as `jax.random.poisson` does."""
    try:
        return function(key, *arguments)
    except NotImplementedError as error:
        if "threefry" not in str(error):
            raise
    return function(jax.random.wrap_key_data(jnp.stack(stream(key)), impl="threefry2x32"), *arguments)


def words(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Random 32-bit words."""
    return computed_once(jax.random.bits(key, shape, jnp.uint32))


def word(key: jax.Array) -> jax.Array:
    """32 random bits."""
    return words(key, ())


def unit(word: jax.Array) -> jax.Array:
    """A uniform number in [0, 1). Near 0 it has 31 bits, so `unit(word) < chance` is right for a tiny chance too."""
    return (word >> 1).astype(jnp.int32).astype(jnp.float32) * _BELOW_ONE


def second_unit(word: jax.Array) -> jax.Array:
    """Another uniform number from the same word. With `unit` it forms a golden-ratio lattice that fills the square."""
    return unit(word * np.uint32(0x9E3779B9))


def index_below(word: jax.Array, size: ArrayLike) -> jax.Array:
    """A uniform whole number in [0, size)."""
    return jax.lax.mulhi(word, jnp.asarray(size).astype(jnp.uint32)).astype(jnp.int32)


def permutations(key: jax.Array, count: int, size: int) -> jax.Array:
    """`[count, size]` random orders. XLA sorts one array faster than two, so places ride in the words' low bits."""
    if size > 2**16:
        return jax.vmap(lambda key: jax.random.permutation(key, size))(jax.random.split(key, count))
    low = np.uint32((1 << (size - 1).bit_length()) - 1)
    return (
        jnp.sort((words(key, (count, size)) & ~low) | jnp.arange(size, dtype=jnp.uint32), stable=False) & low
    ).astype(jnp.int32)
