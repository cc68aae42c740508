"""An animation of one episode on a grid."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image, ImageDraw

from rljax.compiler import keys
from rljax.envs.grids.world import Gridworld
from rljax.plots.grids import CELL_COLOURS
from rljax.results.folder import writing
from rljax.results.grid_text import by_cell
from rljax.settings import checked, count

_PIXELS, _FRAME_MS, _LAST_FRAME_MS, _MOST_FRAMES = 520, 200, 1200, 200
_AGENT, _TRAIL = (0, 114, 178), (86, 180, 233)


def episode_gif(
    env: Gridworld, policy: Callable[[int], Any], path: str | os.PathLike[str], *, seed: int = 0, max_steps: int = 2000
) -> list[int]:
    """Write a GIF of `policy(state)`, such as a trained agent, playing once. Returns the states that it visits."""
    layout, _, _ = by_cell(env, None, None)
    states, _ = play(env, policy, seed, checked("max_steps", max_steps, count(1)))
    side = max(1, min(48, _PIXELS // max(layout.shape)))
    pixels = (255 * CELL_COLOURS[layout]).repeat(side, axis=0).repeat(side, axis=1)
    if side >= 8:
        pixels[::side] = pixels[:, ::side] = 200
    board, radius, frames = Image.fromarray(pixels.astype(np.uint8)), max(3, 0.3 * side), []
    centres = [tuple((np.array(divmod(state, layout.shape[1]))[::-1] + 0.5) * side) for state in states]
    for time in np.unique(np.linspace(0, len(states) - 1, _MOST_FRAMES).round().astype(int)):
        frames.append(board.copy())
        pen, (x, y) = ImageDraw.Draw(frames[-1]), centres[time]
        pen.line(centres[: time + 1], _TRAIL, max(1, side // 10))
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), _AGENT)
    durations = [_FRAME_MS] * (len(frames) - 1) + [_LAST_FRAME_MS]
    with writing(Path(path)):
        frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return states


def play(env: Gridworld, policy: Callable[[int], Any], seed: int, max_steps: int) -> tuple[list[int], bool]:
    """The states of one episode, and whether it terminated."""
    env = env.replace(name="")
    states = [int(_reset(env, seed))]
    for time in range(min(env.time_limit, max_steps)):
        state, terminated = jax.device_get(_step(env, seed, time, states[-1], int(policy(states[-1]))))
        states.append(int(state))
        if terminated:
            return states, True
    return states, False


def sampler(probabilities: np.ndarray) -> Callable[[int], int]:
    """A policy that draws from `[S, A]` probabilities."""
    generator = np.random.default_rng(0)
    return lambda state: generator.choice(probabilities.shape[1], p=probabilities[state])


@jax.jit
def _reset(env: Gridworld, seed: int) -> jax.Array:
    return env.reset(keys.key_at((seed, 0), 0, 0))[0]


@jax.jit
def _step(env: Gridworld, seed: int, time: int, state: Any, action: Any) -> tuple[jax.Array, jax.Array]:
    state, (_, _, terminated) = env.step(keys.key_at((seed, 0), time, 1), state, action)
    return state, terminated
