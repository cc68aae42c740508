"""Temporal-difference errors and updates, for one transition. `v` is `[S]` and `q` is `[S, A]`."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from rljax import policies
from rljax.base.transition import Transition
from rljax.returns import one_step_return
from rljax.tables import entry, largest, read, widened, write


def td_error(value: ArrayLike, next_value: ArrayLike, t: Transition, discount: ArrayLike) -> jax.Array:
    """r + discount * next_value - value. Every error below is this one, with its own `next_value`."""
    chex.assert_rank([value, next_value, t.reward, discount], 0)
    return one_step_return(t.reward, next_value, discount, t.terminated) - value


def td0_error(v: ArrayLike, t: Transition, discount: ArrayLike) -> jax.Array:
    """r + discount * v(s') - v(s)."""
    return td_error(read(v, t.obs), read(v, t.next_obs), t, discount)


def sarsa_error(q: ArrayLike, t: Transition, next_action: ArrayLike, discount: ArrayLike) -> jax.Array:
    """r + discount * q(s', a') - q(s, a)."""
    return td_error(entry(read(q, t.obs), t.action), entry(read(q, t.next_obs), next_action), t, discount)


def q_learning_error(q: ArrayLike, t: Transition, discount: ArrayLike) -> jax.Array:
    """r + discount * max q(s', .) - q(s, a)."""
    chex.assert_rank(jnp.asarray(q), 2)
    return td_error(entry(read(q, t.obs), t.action), largest(read(q, t.next_obs)), t, discount)


def expected_sarsa_error(q: ArrayLike, t: Transition, next_probs: ArrayLike, discount: ArrayLike) -> jax.Array:
    """r + discount * sum of pi(a' | s') q(s', a') - q(s, a)."""
    return td_error(entry(read(q, t.obs), t.action), policies.v_from_q(read(q, t.next_obs), next_probs), t, discount)


def double_q_error(pair: ArrayLike, t: Transition, which: ArrayLike, discount: ArrayLike) -> jax.Array:
    """r + discount * other(s', argmax q(s', .)) - q(s, a), where q is `pair[:, which]`. Tied actions count equally."""
    chex.assert_shape(jnp.asarray(pair), (None, 2, None))
    ahead = read(pair, t.next_obs)
    next_value = policies.v_from_q(entry(ahead, 1 - which), policies.greedy_probs(entry(ahead, which)))
    return td_error(entry(read(pair, t.obs), which, t.action), next_value, t, discount)


def nudge(table: ArrayLike, *index: ArrayLike, by: ArrayLike) -> jax.Array:
    """`table` with `by` added at one index."""
    table = jnp.asarray(table, jnp.result_type(table, float))
    return write(table, *index, value=widened(entry(read(table, index[0]), *index[1:])) + by)


def td0_update(v: ArrayLike, t: Transition, step_size: ArrayLike, discount: ArrayLike) -> jax.Array:
    """v(s) += step_size * `td0_error`.

    >>> t = rljax.Transition(obs=0, action=1, reward=1.0, next_obs=1, terminated=False)
    >>> rljax.td.td0_update(jnp.array([0.0, 4.0]), t, step_size=0.5, discount=0.5).tolist()
    [1.5, 4.0]
    """
    return nudge(v, t.obs, by=step_size * td0_error(v, t, discount))


def sarsa_update(
    q: ArrayLike, t: Transition, next_action: ArrayLike, step_size: ArrayLike, discount: ArrayLike
) -> jax.Array:
    """q(s, a) += step_size * `sarsa_error`."""
    return nudge(q, t.obs, t.action, by=step_size * sarsa_error(q, t, next_action, discount))


def q_learning_update(q: ArrayLike, t: Transition, step_size: ArrayLike, discount: ArrayLike) -> jax.Array:
    """q(s, a) += step_size * `q_learning_error`.

    >>> t = rljax.Transition(obs=0, action=1, reward=1.0, next_obs=1, terminated=False)
    >>> rljax.td.q_learning_update(jnp.array([[0.0, 0.0], [2.0, 4.0]]), t, step_size=0.5, discount=0.5).tolist()
    [[0.0, 1.5], [2.0, 4.0]]
    """
    return nudge(q, t.obs, t.action, by=step_size * q_learning_error(q, t, discount))


def expected_sarsa_update(
    q: ArrayLike, t: Transition, next_probs: ArrayLike, step_size: ArrayLike, discount: ArrayLike
) -> jax.Array:
    """q(s, a) += step_size * `expected_sarsa_error`."""
    return nudge(q, t.obs, t.action, by=step_size * expected_sarsa_error(q, t, next_probs, discount))


def double_q_update(
    pair: ArrayLike, t: Transition, which: ArrayLike, step_size: ArrayLike, discount: ArrayLike
) -> jax.Array:
    """pair[s, which, a] += step_size * `double_q_error`. `pair` is `[S, 2, A]`; toss a coin for `which`."""
    return nudge(pair, t.obs, which, t.action, by=step_size * double_q_error(pair, t, which, discount))
