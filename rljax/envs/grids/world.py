"""Gridworlds. State `row * width + column`; actions up, right, down, left."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax

from rljax.base.errors import UsageError
from rljax.compiler import keys
from rljax.mdp import MDP, RestartingMDP
from rljax.protocol import Env, Outcome, Spec
from rljax.settings import configure, fraction, number, setting
from rljax.tables import read

FLOOR, GOAL, HOLE, CLIFF, WALL, START = range(6)
SYMBOLS = ".GHC#S"
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
_KIND_BITS = 2  # a move's entry is its destination, then what is there: FLOOR, GOAL, HOLE or CLIFF
_MOST_LISTED_STARTS = 16  # with more, a fall is one outcome that stands for them all


class Gridworld(Env):
    """A grid whose layout is data, so that different grids run in one compiled program. Make one with `from_cells`."""

    cells: Any
    """`[S]` kinds of cell."""
    shape: Any
    """Height and width."""
    moves: Any
    """`[S, 4]` results of going each way."""
    starts: Any
    """The start states, repeated up to a power of two so that few shapes arise."""
    num_starts: Any
    cliffs_scatter: Any = struct.field(pytree_node=False)
    """Whether there are cliffs and several starts for them to lead to."""
    noise_id: Any = np.uint32(0)

    slip: float = setting(0.0, fraction, "probability that a move goes sideways, half each way")
    step_reward: float = setting(0.0, number(), "reward of an ordinary step")
    goal_reward: float = setting(1.0, number(), "reward for entering a goal")
    hole_reward: float = setting(0.0, number(), "reward for entering a hole")
    cliff_reward: float = setting(-100.0, number(), "reward for entering a cliff")

    @classmethod
    def from_cells(cls, cells: Any, wind: Sequence[int] | None = None, name: str = "grid", **settings: Any) -> Self:
        """From `[height, width]` kinds of cell. `wind` pushes up by so many cells from each column.

        It also works on traced cells, which must hold exactly one `START`.
        """
        xp = jnp if isinstance(cells, jax.core.Tracer) else np
        cells = xp.asarray(cells, np.int8)
        flat = cells.ravel()
        starts = xp.argmax(flat == START)[None] if xp is jnp else np.flatnonzero(flat == START)
        if starts.size == 0:
            raise UsageError(f"{name} has no start; mark a cell with S, or give one with --start ROW,COL")
        world = cls(
            name=name,
            cells=flat,
            shape=xp.asarray(cells.shape, np.int32),
            moves=_moves(xp, cells, starts[0], wind),
            starts=xp.resize(starts, 1 << (starts.size - 1).bit_length()).astype(np.int32),
            num_starts=starts.size,
            cliffs_scatter=starts.size > 1 and bool((flat == CLIFF).any()),
            noise_id=_layout_hash(cells),
            time_limit=max(100, 10 * cells.size),
        )
        return configure(world, settings, "env.")

    @property
    def layout(self) -> np.ndarray:
        """The `[height, width]` kinds of cell, on the host."""
        height, width = np.asarray(self.shape)
        return np.asarray(self.cells)[: height * width].reshape(height, width)

    def rows(self) -> list[str]:
        """The map as text."""
        return np.array(list(SYMBOLS))[self.layout].view(f"U{self.layout.shape[1]}").ravel().tolist()

    @property
    def spec(self) -> Spec:
        successors = 3 + (self.starts.shape[-1] if self.cliffs_scatter else 0)
        return Spec(len(MOVES), self.cells.shape[-1], obs_dtype="int32", num_successors=successors)

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        if len(self.starts) == 1:
            state = jnp.asarray(self.starts)[0]
        else:
            state = read(self.starts, keys.index_below(keys.word(key), self.num_starts))
        return state, state

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple[jax.Array, Outcome]:
        if self.cliffs_scatter:
            key, restart_key = jax.random.split(key)

        def slipped() -> jax.Array:
            chance = keys.unit(keys.word(key))
            return jnp.where(chance < self.slip, jnp.where(2 * chance < self.slip, 1, 3), jnp.int32(0))

        turn = lax.cond(self.slip > 0, slipped, lambda: jnp.int32(0))
        state, reward, terminated, fell = self._unpack(read(self.moves, state, (action + turn) & 3))
        if self.cliffs_scatter:
            state = jnp.where(fell, self.reset(restart_key)[0], state)
        return state, (state, reward, terminated)

    def mdp(self) -> MDP:
        directions = (np.arange(4)[:, None] + np.array([0, 1, 3])) % 4
        next_state, reward, terminated, fell = self._unpack(jnp.asarray(self.moves)[:, directions])
        probability = jnp.broadcast_to(jnp.array([1 - self.slip, self.slip / 2, self.slip / 2]), reward.shape)
        shares = (jnp.arange(len(self.starts)) < self.num_starts) / jnp.asarray(self.num_starts, float)
        tables = [next_state, probability, reward, terminated]
        restarts_unlisted = self.cliffs_scatter and len(self.starts) > _MOST_LISTED_STARTS
        if restarts_unlisted:
            tables[0] = jnp.where(fell, len(self.cells), next_state)
        elif self.cliffs_scatter:
            falls = jnp.where(fell, probability, 0).sum(axis=-1, keepdims=True) * shares
            tables[1] = jnp.where(fell, 0, probability)
            restarts = jnp.broadcast_arrays(self.starts, falls, self.cliff_reward, False)
            tables = [jnp.concatenate(pair, axis=-1) for pair in zip(tables, restarts, strict=True)]
        # Nobody stands on a wall, goal, hole or cliff: each is an end that pays nothing.
        unused = ~jnp.isin(jnp.asarray(self.cells), np.array([FLOOR, START]))[:, None, None]
        start = jnp.zeros(len(self.cells)).at[self.starts].add(shares)
        kind = RestartingMDP if restarts_unlisted else MDP
        return kind(tables[0], tables[1], jnp.where(unused, 0.0, tables[2]), tables[3] | unused, start)

    def padded(self, num_states: int) -> Self:
        extra = num_states - len(self.cells)
        cells = np.concatenate([self.cells, np.full(extra, WALL, np.int8)])
        return self.replace(cells=cells, moves=np.concatenate([self.moves, np.zeros((extra, 4), np.int32)]))

    def _unpack(self, move: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        kind = move & ((1 << _KIND_BITS) - 1)
        goal, hole, cliff = kind == GOAL, kind == HOLE, kind == CLIFF
        ordinary = jnp.where(cliff, self.cliff_reward, self.step_reward)
        reward = jnp.where(goal, self.goal_reward, jnp.where(hole, self.hole_reward, ordinary))
        return move >> _KIND_BITS, reward, goal | hole, cliff


def _layout_hash(cells: Any) -> Any:
    places = (np.arange(cells.size, dtype=np.uint32) + cells.shape[1]) * 0x9E3779B1
    return ((cells.ravel().astype(np.uint32) + 1) * ((places ^ (places >> 15)) | 1)).sum(dtype=np.uint32)


def _moves(xp: Any, cells: Any, start: Any, wind: Sequence[int] | None) -> Any:
    height, width = cells.shape
    here = np.arange(cells.size)[:, None]
    row, column = np.divmod(here, width)
    down, right = np.transpose(MOVES)
    lift = 0 if wind is None else np.asarray(wind)[column]
    there = np.clip(row + down - lift, 0, height - 1) * width + np.clip(column + right, 0, width - 1)
    there = xp.where(cells.ravel()[there] == WALL, here, there)
    kind = cells.ravel()[there]
    return ((xp.where(kind == CLIFF, start, there) << _KIND_BITS) | xp.where(kind > CLIFF, FLOOR, kind)).astype("int32")
