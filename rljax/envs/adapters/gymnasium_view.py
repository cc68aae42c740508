"""An rljax environment as a Gymnasium environment."""

from typing import Any

import gymnasium
import jax
import numpy as np

from rljax.base.errors import UsageError
from rljax.protocol import Env
from rljax.settings import MAX_FLOAT
from rljax.spaces import Box, map_boxes


class GymnasiumView(gymnasium.Env):
    """Where some states have fewer actions, `info["action_mask"]` flags the ones that exist."""

    def __init__(self, env: Env) -> None:
        self._env, self._spec = env, env.spec
        self._reset = jax.jit(lambda seed: env.reset(jax.random.key(seed)))
        self._step = jax.jit(lambda seed, state, action: env.step(jax.random.key(seed), state, action))
        self._state: Any = None
        self._length = 0
        self._boxes = self._spec.obs or Box(shape=self._spec.obs_shape)
        discrete, spec = gymnasium.spaces.Discrete, self._spec
        self.action_space = _space(spec.action) if spec.action else discrete(spec.num_actions)
        self.observation_space = discrete(spec.num_states) if spec.num_states else _space(self._boxes)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, obs = self._reset(self._seed())
        self._length = 0
        return self._observed(obs)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        box = self._spec.action
        fits = np.shape(action) == box.shape if box else self.action_space.contains(np.asarray(action))
        if self._state is None or not fits:
            raise UsageError(f"call reset first, then step with an action from {self.action_space}")
        action = box.clip(np.asarray(action)) if box else np.int32(action)
        self._state, (obs, reward, terminated) = self._step(self._seed(), self._state, action)
        self._length += 1
        obs, info = self._observed(obs)
        return obs, float(reward), bool(terminated), bool(self._length >= self._env.time_limit), info

    def _seed(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)

    def _observed(self, obs: jax.Array) -> tuple[Any, dict[str, Any]]:
        if self._spec.num_states is None:
            return map_boxes(lambda box, part: np.array(part, box.dtype), self._boxes, obs), {}
        legal = self._spec.legal
        return int(obs), {} if legal is None else {"action_mask": np.array(legal[int(obs)], np.int8)}


def _space(boxes: Any) -> gymnasium.Space:
    if isinstance(boxes, dict):
        return gymnasium.spaces.Dict({name: _space(part) for name, part in boxes.items()})
    if not isinstance(boxes, Box):
        return gymnasium.spaces.Tuple(map(_space, boxes))
    kind = np.dtype(boxes.dtype).kind
    ends = (
        (0, 1)
        if kind == "b"
        else (-MAX_FLOAT, MAX_FLOAT)
        if kind == "f"
        else (np.iinfo(boxes.dtype).min, np.iinfo(boxes.dtype).max)
    )
    low, high = (np.clip(np.float64(bound), *ends).astype(boxes.dtype) for bound in boxes.bounds)
    return gymnasium.spaces.Box(np.asarray(low), np.asarray(high), boxes.shape, boxes.dtype)
