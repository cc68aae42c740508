"""Refusing, before training, an episode budget that no policy could meet."""

import jax
import jax.numpy as jnp
import numpy as np

from rljax.engine.design import Design
from rljax.engine.groups import Group
from rljax.errors import UsageError
from rljax.planning.backups import Lookahead, reachable
from rljax.planning.endless import can_end
from rljax.protocol import NO_TIME_LIMIT, Env


def check_episodes_end(design: Design, group: Group) -> None:
    """A world with no time limit must offer a way to end the episode from every state that can be reached."""
    unlimited = {id(env): (config, env) for config, env in zip(group.configs, group.envs, strict=True)}
    for config, env in unlimited.values():
        if group.finite and env.time_limit == NO_TIME_LIMIT and np.asarray(_has_trap(env)):
            raise UsageError(
                f"episodes of {design.labels['env'][config]} can get to where they never end, so the episode budget "
                "cannot be met; set env.time_limit, or give steps instead of episodes"
            )


@jax.jit
def _has_trap(env: Env) -> jax.Array:
    mdp = env.mdp()
    assert mdp is not None
    look = Lookahead.of(mdp, 1.0)
    legal = look.reward > -jnp.inf
    return jnp.any(reachable(mdp) & ~can_end(look, legal, look.ends))
