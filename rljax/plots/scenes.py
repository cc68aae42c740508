"""Pictures of one moment of a control task, or of a world whose observations are pictures."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from rljax import envs
from rljax.base.errors import UsageError
from rljax.plots.colours import COLOURS
from rljax.protocol import Env

_SIDE, _INK, _BODY, _LIMB = 320, "#444444", "#0072B2", "#E69F00"
Scene = Callable[[Any, Any], Image.Image]
"""From a state and its observation."""


def scene_of(env: Env) -> Scene:
    """How to draw `env`."""
    for kind, (draw, reach) in _DRAWINGS.items():
        if isinstance(env, kind):
            return lambda state, obs: _drawn(draw, reach, env, np.asarray(state, float))
    if len(env.spec.obs_shape) == 3:
        return lambda state, obs: _picture(np.asarray(obs))
    raise UsageError(f"{env.name or type(env).__name__} has no picture; grids, the control tasks and images have")


def _drawn(draw: Callable[..., None], reach: float, env: Env, state: np.ndarray) -> Image.Image:
    """At twice the size, so that shrinking it smooths the lines. The picture spans `reach` each way from the origin."""
    image = Image.new("RGB", (2 * _SIDE, 2 * _SIDE), "white")

    def line(points: Any, colour: str, thickness: float) -> None:
        places, radius = _SIDE * (1 + np.asarray(points) * [1, -1] / reach), _SIDE * thickness / 2
        pen = ImageDraw.Draw(image)
        pen.line(places.ravel().tolist(), colour, round(2 * radius), joint="curve")
        for x, y in places[[0, -1]]:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour)

    draw(line, env, state)
    return image.reduce(2)


def _cartpole(line: Any, env: Any, state: np.ndarray) -> None:
    x, _, angle, _ = state
    line([(-2.4, -0.65), (2.4, -0.65)], _INK, 0.01)
    line([(x - 0.2, -0.5), (x + 0.2, -0.5)], _BODY, 0.1)
    line([(x, -0.5), (x, -0.5) + 2 * env.half_length * _upward(angle)], _LIMB, 0.03)


def _acrobot(line: Any, env: Any, state: np.ndarray) -> None:
    elbow = _upward(math.pi - state[0])
    line([(-2.2, 1), (2.2, 1)], _INK, 0.01)
    line([(0, 0), elbow], _BODY, 0.07)
    line([elbow, elbow + _upward(math.pi - state[0] - state[1])], _LIMB, 0.07)


def _mountain_car(line: Any, env: Any, state: np.ndarray) -> None:
    def hill(x: Any, above: float = 0) -> np.ndarray:
        return np.stack([x + 0.3, 0.45 * np.sin(3 * x) + above], axis=-1)

    line(hill(np.linspace(-1.2, 0.6, 60)), _INK, 0.01)
    line([hill(env.goal_position), hill(env.goal_position, 0.2)], _LIMB, 0.02)
    line(hill(state[0] + np.array([-0.03, 0.03]), 0.06), _BODY, 0.08)


def _pendulum(line: Any, env: Any, state: np.ndarray) -> None:
    line([(0, 0), _upward(-state[0])], _LIMB, 0.12)
    line([(0, 0), (0, 0)], _INK, 0.05)


def _upward(angle: float) -> np.ndarray:
    return np.array([math.sin(angle), math.cos(angle)])


_DRAWINGS = {
    envs.CartPole: (_cartpole, 2.7),
    envs.Acrobot: (_acrobot, 2.3),
    envs.MountainCar: (_mountain_car, 1.0),
    envs.Pendulum: (_pendulum, 1.3),
}


def _picture(obs: np.ndarray) -> Image.Image:
    """As it is, if it is in colour. Else a cell has its channel's colour, and a mix of them if several are on."""
    if obs.dtype != np.uint8 or obs.shape[-1] != 3:
        colours = np.array([list(bytes.fromhex(colour[1:])) for colour in COLOURS])
        if obs.shape[-1] > len(COLOURS):
            colours = np.random.default_rng(0).integers(256, size=(obs.shape[-1], 3))
        on = (obs > 0).sum(axis=-1, keepdims=True)
        obs = np.where(on > 0, (obs > 0) @ colours[: obs.shape[-1]] / np.maximum(on, 1), 255).astype(np.uint8)
    image = Image.fromarray(obs)
    zoom = max(1, _SIDE // max(image.size))
    return image.resize((zoom * image.width, zoom * image.height), Image.Resampling.NEAREST)
