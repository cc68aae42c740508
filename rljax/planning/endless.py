"""Which states can be trapped in an episode that never ends. It matters only at discount 1, where values can be
infinite and backups alone would never settle."""

import jax
import jax.numpy as jnp

from rljax.planning.backups import Lookahead, fixed_point, fold


def sustainable(look: Lookahead, actions: jax.Array) -> jax.Array:
    """Those of the `[A, S]` flagged `actions` after which one can go on taking only flagged actions."""
    return fixed_point(lambda kept: kept & ~look.may_enter(~_any(kept)), actions)


def can_end(look: Lookahead, actions: jax.Array, exits: jax.Array) -> jax.Array:
    """`[S]` flags of the states from which the flagged `actions` can lead to taking one of the `exits`."""
    return fixed_point(lambda found: _any(actions & (exits | look.may_enter(found))), _any(actions & exits))


def safe_actions(look: Lookahead) -> tuple[jax.Array, jax.Array]:
    """`[A, S]` flags of the actions that can avoid an infinite loss, and of those that can avoid all further loss."""
    discounted = jnp.all(look.ends)
    lossless = sustainable(look, (look.reward >= 0) & ~discounted)

    def without_traps(safe: jax.Array) -> jax.Array:
        escapes = can_end(look, safe, look.ends | lossless)
        return safe & escapes & ~look.may_enter(~escapes)

    return fixed_point(without_traps, look.reward > -jnp.inf), lossless


def may_gain_for_ever(look: Lookahead, safe: jax.Array) -> jax.Array:
    """Whether there is an endless gain, or a trap with gains in it, whose value backups from below would miss."""
    gains = (look.reward > 0) & ~look.ends
    return jnp.any(sustainable(look, gains)) | jnp.any(gains & ~safe)


def _any(actions: jax.Array) -> jax.Array:
    return fold(jnp.logical_or, actions)
