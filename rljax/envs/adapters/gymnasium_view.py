"""An rljax environment as a Gymnasium environment."""

from typing import Any

import gymnasium
import jax
import numpy as np

from rljax.base.errors import UsageError
from rljax.protocol import Env
from rljax.settings import MAX_FLOAT


class GymnasiumView(gymnasium.Env):
    """Where some states have fewer actions, `info["action_mask"]` flags the ones that exist."""

    def __init__(self, env: Env) -> None:
        self._env, self._spec = env, env.spec
        self._reset = jax.jit(lambda seed: env.reset(jax.random.key(seed)))
        self._step = jax.jit(lambda seed, state, action: env.step(jax.random.key(seed), state, action))
        self._state: Any = None
        self._length = 0
        self.action_space = gymnasium.spaces.Discrete(self._spec.num_actions)
        if self._spec.num_states is not None:
            self.observation_space = gymnasium.spaces.Discrete(self._spec.num_states)
        else:
            self.observation_space = gymnasium.spaces.Box(-MAX_FLOAT, MAX_FLOAT, self._spec.obs_shape, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, obs = self._reset(self._seed())
        self._length = 0
        return self._observed(obs)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._state is None or not self.action_space.contains(np.asarray(action)):
            raise UsageError(f"call reset first, then step with an action from 0 to {self._spec.num_actions - 1}")
        self._state, (obs, reward, terminated) = self._step(self._seed(), self._state, np.int32(action))
        self._length += 1
        obs, info = self._observed(obs)
        return obs, float(reward), bool(terminated), bool(self._length >= self._env.time_limit), info

    def _seed(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)

    def _observed(self, obs: jax.Array) -> tuple[Any, dict[str, Any]]:
        if self._spec.num_states is None:
            return np.array(obs, np.float32), {}
        legal = self._spec.legal
        return int(obs), {} if legal is None else {"action_mask": np.array(legal[int(obs)], np.int8)}
