"""A grid with its values and policy arrows, as text."""

from typing import Any

import numpy as np

from rljax.base.errors import UsageError
from rljax.envs.grids.world import FLOOR, START, SYMBOLS, WALL, Gridworld

_ARROWS = "↑→↓←"


def by_cell(env: Any, values: Any, policy: Any) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The kinds of cell, the values and the flags of the likeliest actions, each with the grid's shape."""
    if not isinstance(env, Gridworld):
        raise UsageError(f"{getattr(env, 'name', '') or 'this'} is not a gridworld, so it cannot be drawn")
    layout = env.layout
    if values is not None:
        if np.size(values) != layout.size:
            raise UsageError(
                f"values must hold one number for each of the {layout.size:,} cells, not {np.shape(values)}"
            )
        values = np.reshape(np.asarray(values), layout.shape)
    if policy is not None:
        policy = np.asarray(policy)
        if policy.shape not in ((layout.size,), (layout.size, 4)):
            raise UsageError(f"policy must have shape ({layout.size},) or ({layout.size}, 4), not {policy.shape}")
        likeliest = policy[:, None] == np.arange(4) if policy.ndim == 1 else policy == policy.max(axis=1, keepdims=True)
        policy = likeliest.reshape(*layout.shape, 4)
    return layout, values, policy


def grid_text(env: Gridworld, values: Any = None, policy: Any = None) -> str:
    """`values` is `[S]`. `policy` is `[S]` actions or `[S, 4]` probabilities; the likeliest actions get arrows."""
    layout, values, arrows = by_cell(env, values, policy)
    blocks = []
    if values is not None:
        blocks.append(_block(layout, lambda cell: f"{values[cell]:.4g}"))
    if arrows is not None:
        blocks.append(_block(layout, lambda cell: "".join(_ARROWS[action] for action in np.flatnonzero(arrows[cell]))))
    return "\n\n".join(blocks or ["\n".join(env.rows())])


def _block(layout: np.ndarray, text_of: Any) -> str:
    texts = {
        cell: "S " * int(kind == START) + text_of(cell) if kind in (FLOOR, START) else SYMBOLS[kind]
        for cell, kind in np.ndenumerate(layout)
    }
    size = max(map(len, texts.values()))
    cells = [text * size if layout[cell] == WALL else text.rjust(size) for cell, text in texts.items()]
    return "\n".join(" ".join(row) for row in np.reshape(cells, layout.shape))
