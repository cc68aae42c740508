"""Arrays of some runs, and how a block's state is cut into such pieces and put together again.

However large a block or a run is, the host holds only one piece of it, and the devices hold no second copy.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from rljax.base.trees import Arrays

TICK = "tick"
SPARE = -1
_FEW_BYTES = 2**22  # an array this small passes through the host whole, which spares compiling for it


class Piece(NamedTuple):
    """Arrays of some runs of one group: their outputs, or their state and `TICK` if they are unfinished."""

    group: int
    rows: np.ndarray
    arrays: Arrays
    start: int = 0
    """A run too large for one piece has its arrays flattened and cut. This is where the cut begins."""

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + sum(array.nbytes for array in self.arrays.values())

    def only(self, which: np.ndarray) -> "Piece":
        which = as_slice(np.flatnonzero(which))  # type: ignore[assignment]
        return self._replace(rows=self.rows[which], arrays={name: x[which] for name, x in self.arrays.items()})


def as_slice(places: np.ndarray) -> np.ndarray | slice:
    """`places`, as a slice if they are consecutive, which spares NumPy a copy."""
    return slice(places[0], places[-1] + 1) if len(places) and (np.diff(places) == 1).all() else places


def padded(runs: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Each run's array with zeros added to reach `shape`, as for the states that a larger world of its batch has."""
    added = [(0, wanted - size) for size, wanted in zip(runs.shape[1:], shape, strict=True)]
    return runs if runs.shape[1:] == tuple(shape) else np.pad(runs, [(0, 0), *added])


def cut(group: int, rows: np.ndarray, ticks: np.ndarray, state: Arrays, limit: int) -> Iterator[Piece]:
    """Copies of `state`, of at most about `limit` bytes each. `rows` and `ticks` are `[tiles, width]`."""
    run_bytes = sum(array.nbytes for array in state.values()) // rows.size
    for tiles, arrays in _by_device(jax.device_put(state)):
        own_rows, own_ticks = rows[tiles].ravel(), ticks[tiles].ravel()
        runs = max(1, limit // run_bytes)
        for first in range(0, len(own_rows), runs):
            some = slice(first, first + runs)
            piece, real = Piece(group, own_rows[some], {TICK: own_ticks[some]}), own_rows[some] != SPARE
            if not real.any():
                continue
            if run_bytes <= limit:
                for name, array in arrays.items():
                    values = _window(array, first, len(real), 0, _run_size(array))
                    piece.arrays[name] = values.reshape(len(real), *array.shape[2:])
                yield piece.only(real)
            else:
                yield piece
                yield from _stretches(piece, arrays, first, limit)


def pasted(state: Arrays, rows: np.ndarray, pieces: Iterator[Piece]) -> Arrays:
    """`state`, which is used up, with the pieces written into every place where `rows` names their runs."""
    state |= jax.device_put(state)  # a kernel on the host gives NumPy's arrays
    layouts = {name: (array.shape, array.sharding) for name, array in state.items()}
    shards = list(_by_device(state))
    state.clear()
    for piece in pieces:
        order = np.argsort(piece.rows)
        for tiles, arrays in shards:
            places = np.flatnonzero(np.isin(rows[tiles], piece.rows))
            sources = order[np.searchsorted(piece.rows, rows[tiles].ravel()[places], sorter=order)]
            for first in range(0, len(places), len(piece.rows)):  # spare places may ask for one run many times
                some = slice(first, first + len(piece.rows))
                for name in piece.arrays.keys() & arrays.keys():
                    values = piece.arrays[name][as_slice(sources[some])]
                    arrays[name] = _with(arrays[name], places[some], piece.start, values)
    return {
        name: jax.make_array_from_single_device_arrays(*layout, [arrays[name] for _, arrays in shards])
        for name, layout in layouts.items()
    }


def _by_device(state: Arrays) -> Iterator[tuple[slice, Arrays]]:
    """Each device's tiles, and its part of each array."""
    shards = {name: {shard.device: shard for shard in array.addressable_shards} for name, array in state.items()}
    for device, shard in shards[max(state, key=lambda name: state[name].size)].items():
        yield shard.index[0], {name: each[device].data for name, each in shards.items()}


def _stretches(run: Piece, arrays: Arrays, place: int, limit: int) -> Iterator[Piece]:
    for name, array in arrays.items():
        size, most = _run_size(array), limit // array.dtype.itemsize
        for start in range(0, size, most):
            yield run._replace(arrays={name: _window(array, place, 1, start, min(most, size - start))}, start=start)


def _run_size(array: Any) -> int:
    return math.prod(array.shape[2:])


def _by_run(array: Any) -> Any:
    return array.reshape(array.shape[0] * array.shape[1], _run_size(array))


def _window(array: jax.Array, first: int, runs: int, start: int, size: int) -> np.ndarray:
    if array.nbytes <= _FEW_BYTES:
        return _by_run(np.asarray(array))[first : first + runs, start : start + size].copy()
    return np.asarray(_window_on_device(array, first, runs, start, size))


@functools.partial(jax.jit, static_argnums=(2, 4))
def _window_on_device(array: jax.Array, first: int, runs: int, start: int, size: int) -> jax.Array:
    return lax.dynamic_slice(_by_run(array), (first, start), (runs, size))


def _with(array: jax.Array, places: np.ndarray, start: int, values: np.ndarray) -> jax.Array:
    values = values.reshape(len(places), values[0].size)
    if array.nbytes > _FEW_BYTES:
        # Waited for, or pieces would queue up in host memory.
        return _with_on_device(array, places.astype(np.int32), np.int32(start), values).block_until_ready()
    copy = np.array(array)
    _by_run(copy)[places, start : start + values.shape[1]] = values
    return jax.device_put(copy, array.sharding, may_alias=False)


@functools.partial(jax.jit, donate_argnums=0)
def _with_on_device(array: jax.Array, places: jax.Array, start: jax.Array, values: jax.Array) -> jax.Array:
    def write(index: jax.Array, runs: jax.Array) -> jax.Array:
        return lax.dynamic_update_slice(runs, values[index][None], (places[index], start))

    return lax.fori_loop(0, len(places), write, _by_run(array)).reshape(array.shape)
