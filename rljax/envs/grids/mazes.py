"""Random mazes that can always be solved."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rljax import policies
from rljax.base.errors import UsageError
from rljax.compiler import keys
from rljax.envs.grids.world import FLOOR, GOAL, MOVES, START, WALL, Gridworld
from rljax.settings import checked, count, fraction

MAX_SIDE = 1024
_MAX_CELLS = 2**28


def random_maze(key: jax.Array, height: int = 11, width: int = 11, loops: Any = 0.1, **settings: Any) -> Gridworld:
    """A maze from the top left to the bottom right, as a pure function of `key`.

    Corridors are carved depth first, which joins every cell; then each wall between two falls with chance `loops`.
    """
    height, width = checked("height", height, count(3, MAX_SIDE)), checked("width", width, count(3, MAX_SIDE))
    loops = loops if isinstance(loops, jax.core.Tracer) else checked("loops", loops, fraction)
    return Gridworld.from_cells(_carve(key, height, width, loops), name="random-maze", **settings)


def random_mazes(number: int, size: int = 11, seed: int = 0, loops: float = 0.1, **settings: Any) -> list[Gridworld]:
    """A list of `size` x `size` mazes. Maze i is the same however many are asked for."""
    number, size = checked("the number of mazes", number, count(1)), checked("env.size", size, count(3, MAX_SIDE))
    seed, loops = checked("env.seed", seed, count()), checked("env.loops", loops, fraction)
    if number * size**2 > _MAX_CELLS:
        raise UsageError(f"{number:,} mazes of {size}x{size} pass the limit of {_MAX_CELLS:,} cells; ask for fewer")
    layouts = np.asarray(_carve_many(seed, np.arange(number), size, loops))
    return [Gridworld.from_cells(cells, name="random-maze", **settings) for cells in layouts]


@functools.partial(jax.jit, static_argnums=2)
def _carve_many(seed: int, numbers: jax.Array, size: int, loops: float) -> jax.Array:
    def one(number: jax.Array) -> jax.Array:
        return _carve(jax.random.fold_in(jax.random.key(seed), number), size, size, loops)

    return jax.vmap(one)(numbers)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _carve(key: jax.Array, height: int, width: int, loops: Any) -> jax.Array:
    # Rooms are the cells whose row and column are both even. They get a border, which counts as visited.
    rows, columns = (height + 1) // 2, (width + 1) // 2
    stride, stream = columns + 2, keys.stream(key)
    offsets, first = np.array(MOVES) @ np.array([stride, 1]), stride + 1

    def move(time: jax.Array, walk: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        room, parents = walk
        unvisited = parents[room + offsets] < 0
        neighbour = room + jnp.asarray(offsets, jnp.int32)[policies.sample(keys.key_at(stream, time, 0), unvisited)]
        parents = parents.at[jnp.where(unvisited.any(), neighbour, len(parents))].set(room, mode="drop")
        return jnp.where(unvisited.any(), neighbour, parents[room]), parents

    parents = jnp.pad(jnp.full((rows, columns), -1, jnp.int32), 1).ravel().at[first].set(first)
    parents = lax.fori_loop(0, 2 * rows * columns, move, (jnp.int32(first), parents))[1].reshape(-1, stride)[1:-1, 1:-1]
    rooms = np.arange((rows + 2) * stride).reshape(-1, stride)[1:-1, 1:-1]
    fallen = jax.random.uniform(keys.key_at(stream, 0, 1), (2, rows, columns), jnp.float32) < loops
    across = (parents[:, 1:] == rooms[:, :-1]) | (parents[:, :-1] == rooms[:, 1:]) | fallen[0, :, 1:]
    down = (parents[1:] == rooms[:-1]) | (parents[:-1] == rooms[1:]) | fallen[1, 1:]
    open_ = jnp.zeros((height, width), bool).at[::2, ::2].set(True)
    open_ = open_.at[::2, 1 : 2 * columns - 1 : 2].set(across).at[1 : 2 * rows - 1 : 2, ::2].set(down)
    cells = jnp.where(open_, FLOOR, WALL).astype(jnp.int8)
    return cells.at[0, 0].set(START).at[2 * rows - 2, 2 * columns - 2].set(GOAL)
