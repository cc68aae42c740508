"""An animation of one episode."""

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
from rljax.plots.scenes import scene_of
from rljax.protocol import Env
from rljax.results.folder import writing
from rljax.results.grid_text import by_cell
from rljax.settings import checked, count

_PIXELS, _FRAME_MS, _LAST_FRAME_MS, _MOST_FRAMES = 520, 200, 1200, 200
_AGENT, _TRAIL = (0, 114, 178), (86, 180, 233)


def episode_gif(
    env: Env, policy: Callable[[Any], Any], path: str | os.PathLike[str], *, seed: int = 0, max_steps: int = 2000
) -> list[Any]:
    """Write a GIF of `policy(obs)`, such as a trained agent, playing once. Returns the observations.

    It draws grids, the built-in control tasks, and worlds whose observations are pictures, such as MinAtar's.
    """
    scene = None if isinstance(env, Gridworld) else scene_of(env)
    moments, _ = _episode(env, policy, seed, checked("max_steps", max_steps, count(1)))
    observations = [obs for _, obs in moments]
    if scene is None:
        observations = list(map(int, observations))
        frames, pause = _on_grid(env, observations), _FRAME_MS
    else:
        every = -(-len(moments) // _MOST_FRAMES)
        frames = [scene(*moment) for moment in moments[::-every][::-1]]
        pause = min(_FRAME_MS, every * round(1000 * getattr(env, "dt", 0.1 if len(env.spec.obs_shape) == 3 else 0.04)))
    durations = [pause] * (len(frames) - 1) + [_LAST_FRAME_MS]
    with writing(Path(path)):
        frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return observations


def _on_grid(env: Any, states: list[int]) -> list[Image.Image]:
    layout, _, _ = by_cell(env, None, None)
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
    return frames


def play(env: Gridworld, policy: Callable[[int], Any], seed: int, max_steps: int) -> tuple[list[int], bool]:
    """The states of one episode on a grid, and whether it terminated."""
    moments, terminated = _episode(env, policy, seed, max_steps)
    return [int(obs) for _, obs in moments], terminated


def _episode(env: Env, policy: Callable[[Any], Any], seed: int, max_steps: int) -> tuple[list[tuple[Any, Any]], bool]:
    env, like = env.replace(name=""), env.spec.any_action()
    getattr(policy, "reset", lambda: None)()
    moments = [jax.device_get(_reset(env, seed))]
    for time in range(min(env.time_limit, max_steps)):
        state, obs = moments[-1]
        action = np.asarray(policy(int(obs) if env.spec.num_states else obs), like.dtype).reshape(like.shape)
        state, (obs, _, terminated) = jax.device_get(_step(env, seed, time, state, action))
        moments.append((state, obs))
        if terminated:
            return moments, True
    return moments, False


def sampler(probabilities: np.ndarray) -> Callable[[int], int]:
    """A policy that draws from `[S, A]` probabilities."""
    generator = np.random.default_rng(0)
    return lambda state: generator.choice(probabilities.shape[1], p=probabilities[state])


@jax.jit
def _reset(env: Env, seed: int) -> tuple[Any, Any]:
    return keys.given_to(env.reset, keys.key_at((seed, 0), 0, 0))


@jax.jit
def _step(env: Env, seed: int, time: int, state: Any, action: Any) -> tuple[Any, Any]:
    return keys.given_to(env.step, keys.key_at((seed, 0), time, 1), state, action)
