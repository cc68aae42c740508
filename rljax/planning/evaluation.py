"""Policy evaluation: the Bellman equations of a policy, and their solution."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from rljax import policies
from rljax.compiler.xla import matrices
from rljax.mdp import MDP
from rljax.planning.accuracy import is_accurate
from rljax.planning.backups import Lookahead, as_probabilities, fold
from rljax.planning.endless import safe_actions
from rljax.planning.solution import MAX_ITERATIONS, Solution, back_up_until_settled

DIRECT_STATES = 128
"""Up to here, solving the equations by elimination is faster than backups."""
_DRIFT_STEPS = 2000


class Equations(NamedTuple):
    """v = reward + weights @ v, which has one solution, and what to add to it: 0, an infinity, or NaN."""

    chain: Lookahead
    endless: Any


def bellman_equations(mdp: MDP, policy: ArrayLike, discount: ArrayLike) -> Equations:
    """The equations of `policy`, with the states in which it never ends taken out."""
    chain = Lookahead.of(mdp, discount).following(as_probabilities(mdp, policy))
    rewards = lax.stop_gradient(jnp.stack([chain.reward, -chain.reward]))
    safe, idle = jax.vmap(lambda reward: safe_actions(chain._replace(reward=reward)))(rewards)
    loses, gains = ~safe[:, 0]

    def drift(loop: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return loop[0] + 1, (loop[1] + still.q(loop[1])[0]) / 2

    # With endless gains and endless losses, the mean reward far in the future decides.
    still = lax.stop_gradient(chain._replace(reward=jnp.zeros_like(chain.reward)))
    mixed = jnp.any(loses & gains)
    _, rate = lax.while_loop(lambda loop: mixed & (loop[0] < _DRIFT_STEPS), drift, (jnp.int32(0), rewards[0, 0]))
    rate = jnp.where(jnp.abs(rate) > 1e-4 * jnp.abs(rewards).max(), rate, 0)
    endless = jnp.where(loses | gains, jnp.where(loses & gains, rate, jnp.where(gains, 1, -1)) * jnp.inf, 0)
    solvable = ~(loses | gains | (idle[0] & idle[1]))
    reward, weight = jnp.where(solvable, chain.reward, 0), jnp.where(solvable, chain.weight, 0)
    return Equations(chain._replace(reward=reward, weight=weight, leak=jnp.where(solvable, chain.leak, 1)), endless)


def eliminate(chain: Lookahead) -> jax.Array:
    """The values of a small chain."""
    states = chain.reward.shape[-1]
    successor, weight = chain.successor[:, 0], chain.weight[:, 0]
    onward = matrices.from_successors(successor, weight)
    if chain.restart is not None:
        onward += fold(jnp.add, jnp.where(successor == states, weight, 0))[:, None] * chain.restart
    return matrices.solve_chain(onward, chain.leak[0], chain.reward[0])


def solve_equations(
    equations: Equations, max_iterations: ArrayLike = MAX_ITERATIONS, tolerance: ArrayLike | None = None
) -> tuple[jax.Array, Any, jax.Array]:
    """v, whether it settled, and the number of backups."""
    chain, endless = equations
    if len(endless) <= DIRECT_STATES:
        return eliminate(chain) + endless, True, jnp.int32(0)
    v, settled, backups = back_up_until_settled(chain, chain.reward[0], max_iterations, tolerance)
    return v + endless, settled, backups


@jax.jit
def policy_evaluation(
    mdp: MDP,
    policy: ArrayLike,
    discount: ArrayLike,
    max_iterations: ArrayLike = MAX_ITERATIONS,
    tolerance: ArrayLike | None = None,
) -> Solution:
    """The values of `policy`: `[S]` actions or `[S, A]` probabilities.

    At discount 1, a policy that may never end is worth -inf or inf, or its rewards so far if it then earns nothing.
    """
    equations = bellman_equations(mdp, policy, discount)
    v, settled, backups = solve_equations(equations, max_iterations, tolerance)
    # Elimination loses nothing, but a discount near 1 is itself rounded.
    sure = (mdp.num_states <= DIRECT_STATES) & jnp.equal(discount, 1)
    limit, finite = jnp.where(settled & ~sure, MAX_ITERATIONS, 0), jnp.where(jnp.isfinite(equations.endless), v, 0)
    converged = settled & (sure | is_accurate(equations.chain, finite, jnp.array(True), limit)) & ~jnp.isnan(v).any()
    q, start_value = Lookahead.of(mdp, discount).q(v).T, policies.v_from_q(v, mdp.start)
    return Solution(v, q, as_probabilities(mdp, policy), start_value, converged, backups)
