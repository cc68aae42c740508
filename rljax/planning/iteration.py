"""Value iteration and policy iteration."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from rljax import policies
from rljax.compiler.derivatives import forward_only
from rljax.mdp import MDP
from rljax.planning.accuracy import best_actions, is_accurate, without_stalling
from rljax.planning.backups import Lookahead, fold
from rljax.planning.endless import may_gain_for_ever, safe_actions
from rljax.planning.evaluation import bellman_equations, solve_equations
from rljax.planning.solution import MAX_ITERATIONS, Solution, back_up_until_settled


@jax.jit
@forward_only
def value_iteration(
    mdp: MDP, discount: ArrayLike, max_iterations: ArrayLike = MAX_ITERATIONS, tolerance: ArrayLike | None = None
) -> Solution:
    """v*, q* and optimal actions. It stops when no backup changes a value by more than `tolerance` of its size.

    At discount 1, a state that cannot avoid an endless loss is worth -inf. An endless gain does not converge.

    >>> found = rljax.planning.value_iteration(rljax.envs.make("cliff-walking").mdp(), discount=1.0)
    >>> float(found.start_value), found.q.shape
    (-13.0, (48, 4))
    """
    look = Lookahead.of(mdp, discount)
    safe, _ = safe_actions(look)
    unbounded = may_gain_for_ever(look, safe)
    limit = jnp.where(unbounded, 0, max_iterations)
    v = jnp.where(safe.any(axis=0), _first_guess(look, discount), -jnp.inf).astype(look.reward.dtype)
    # Without a discount, backups from 0 can overrate a gain whose cost lies just past the horizon. From the values of
    # the costs alone they rise to the right answer.
    costs = look._replace(reward=jnp.minimum(look.reward, 0))
    v, _, first = back_up_until_settled(costs, v, jnp.where(look.ends.all(), 0, limit), tolerance)
    v, settled, second = back_up_until_settled(look, v, limit - first, tolerance)
    return _optimal(mdp, look, v, settled, first + second)


@jax.jit
@forward_only
def policy_iteration(mdp: MDP, discount: ArrayLike, max_iterations: ArrayLike = 1000) -> Solution:
    """The same answer as `value_iteration`, by evaluating a policy and making it greedy until it stops changing."""
    look = Lookahead.of(mdp, discount)
    safe, lossless = safe_actions(look)
    # The first policy must already avoid every avoidable endless loss, or all its values would tie at -inf.
    first = jnp.where(lossless.any(axis=0), lossless, jnp.where(safe.any(axis=0), safe, look.reward > -jnp.inf))

    def improve(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        policy, *_, rounds = loop
        v = solve_equations(bellman_equations(mdp, policy, discount))[0]
        best = best_actions(look, v).T
        stable = jnp.all(best | (policy == 0), axis=-1, keepdims=True)
        policy = jnp.where(stable, policy, policies.greedy_probs(look.q(v).T))
        return policy, v, stable.all(), rounds + 1

    start = policies.normalised(first.T), jnp.zeros(mdp.num_states), jnp.bool_(False), jnp.int32(0)
    _, v, stable, rounds = lax.while_loop(lambda loop: ~loop[2] & (loop[3] < max_iterations), improve, start)
    return _optimal(mdp, look, v, stable & (v < jnp.inf).all() & ~may_gain_for_ever(look, safe), rounds)


def _first_guess(look: Lookahead, discount: ArrayLike) -> jax.Array:
    """Where every step costs, what the cheapest endless episode is worth; far states then start out right. Else 0."""
    goes_on = fold(jnp.add, look.weight) > discount * (1 - 1e-6)
    guess = jnp.max(jnp.where(goes_on, look.reward, -jnp.inf)) / (1 - discount)
    return jnp.where(jnp.isfinite(guess), jnp.minimum(guess, 0), 0)


def _optimal(mdp: MDP, look: Lookahead, v: jax.Array, settled: jax.Array, iterations: jax.Array) -> Solution:
    best = without_stalling(look, v, best_actions(look, v))
    converged = settled & is_accurate(look, v, best, jnp.where(settled, MAX_ITERATIONS, 0))
    return Solution(v, look.q(v).T, policies.normalised(best.T), policies.v_from_q(v, mdp.start), converged, iterations)
