"""Any finite MDP as an environment."""

import zlib
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from rljax.base.errors import UsageError
from rljax.compiler import keys
from rljax.mdp import MDP
from rljax.protocol import Env, Outcome, Spec
from rljax.settings import configure
from rljax.tables import pick_at, read

_WHOLE = 2.0**32 - 2.0**22  # with room for the rounding of each share


class FiniteEnv(Env):
    """Samples from an MDP's tables. Make one with `from_mdp`."""

    tables: Any
    starts: Any
    """The states in which an episode can start."""
    start_bounds: Any
    """Their cumulative probabilities; None where they are equally likely."""
    reward_noise: Any
    """`[S, A]` standard deviations of normal noise on the rewards, or None."""
    noise_id: Any = np.uint32(0)

    @classmethod
    def from_mdp(cls, mdp: MDP, reward_noise: Any = None, name: str = "mdp", **settings: Any) -> Self:
        """`reward_noise` is one standard deviation, or one for each state and action."""
        if mdp.restarts:
            raise UsageError(
                "this MDP leaves its restarts unlisted, and only planners can take it; train in the world it came from"
            )
        tables = mdp.next_state, mdp.probability, mdp.reward, mdp.terminated, mdp.start, mdp.legal
        mdp = MDP.from_successors(*tables, state_names=mdp.state_names, action_names=mdp.action_names)
        starts = np.flatnonzero(mdp.start).astype(np.int32)
        shares, shape = mdp.start[starts], (mdp.num_states, mdp.num_actions)
        if reward_noise is not None:
            reward_noise = np.asarray(reward_noise, float)
            if reward_noise.shape not in ((), shape) or not (np.isfinite(reward_noise) & (reward_noise >= 0)).all():
                raise UsageError(f"reward_noise must be a number of at least 0, or an array of them of shape {shape}")
            reward_noise = np.broadcast_to(reward_noise, shape).copy()
        bounds = None if np.ptp(shares) == 0 else np.cumsum(shares)[:-1]
        world = cls(name=name, tables=mdp, starts=starts, start_bounds=bounds, reward_noise=reward_noise)
        contents = b"".join(table.tobytes() for table in jax.tree.leaves((mdp, reward_noise)))
        return configure(world.replace(noise_id=np.uint32(zlib.crc32(contents))), settings, "env.")

    @property
    def spec(self) -> Spec:
        states, actions, outcomes = self.tables.next_state.shape[-3:]
        return Spec(actions, states, obs_dtype="int32", num_successors=outcomes, legal=self.tables.legal)

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        index: Any = 0
        if self.start_bounds is not None:
            index = jnp.searchsorted(self.start_bounds, keys.unit(keys.word(key)), "right", method="scan_unrolled")
        elif len(self.starts) > 1:
            index = keys.index_below(keys.word(key), len(self.starts))
        state = read(self.starts, index)
        return state, state

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple[jax.Array, Outcome]:
        noise: Any = 0.0
        if self.reward_noise is not None:
            key, noise_key = jax.random.split(key)
            noise = read(self.reward_noise, state, action) * jax.random.normal(noise_key, dtype=jnp.float32)
        mdp = self.tables
        at = state, action, _outcome(read(mdp.probability, state, action), keys.word(key))
        state = read(mdp.next_state, *at)
        return state, (state, read(mdp.reward, *at) + noise, read(mdp.terminated, *at))

    def mdp(self) -> MDP:
        return self.tables


def _outcome(probabilities: jax.Array, word: jax.Array) -> jax.Array:
    """Drawn in whole numbers, in which a rare outcome keeps its share wherever it is listed."""
    shares = jnp.round(probabilities * _WHOLE).astype(jnp.uint32)
    return pick_at(shares, lambda whole: jax.lax.mulhi(word, whole))
