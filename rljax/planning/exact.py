"""The solvers as the host calls them: in float64, with NumPy results, and an error in place of a wrong answer."""

from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from rljax.errors import UsageError
from rljax.mdp import MDP, checked_policy
from rljax.planning.evaluation import Equations, bellman_equations, evaluated
from rljax.planning.iteration import value_iteration
from rljax.planning.solution import Solution
from rljax.protocol import Env
from rljax.settings import checked, fraction

_WORTH_TRIMMING = 4096  # below this many states, one compiled program for every slip is the better bargain


def solve(world: Env | MDP, discount: float = 0.99) -> Solution:
    """The optimal values and actions of a finite environment or MDP."""
    discount = checked("discount", discount, fraction)
    with jax.enable_x64(True):
        mdp = _tables(world)
        if mdp.num_actions == 1:
            return evaluate(mdp, np.ones((mdp.num_states, 1)), discount)
        return _converged(value_iteration(mdp, discount), discount)


def evaluate(world: Env | MDP, policy: ArrayLike, discount: float = 0.99) -> Solution:
    """The values of a policy of `[S]` actions or `[S, A]` probabilities, by sparse elimination."""
    discount = checked("discount", discount, fraction)
    with jax.enable_x64(True):
        mdp = _tables(world)
        policy = checked_policy(policy, mdp.num_states, mdp.num_actions, mdp.legal)
        v = solve_sparse(jax.jit(bellman_equations)(mdp, policy, discount))
        return _converged(jax.jit(evaluated)(mdp, policy, discount, v, True, 0), discount)


def solve_sparse(equations: Equations) -> np.ndarray:
    """The solution of one set of equations or of a batch. Slow mixing, which defeats backups, costs it nothing."""
    from scipy import sparse  # slow to import, and most sweeps never need it

    chain, endless = jax.device_get(equations)
    size = endless.size
    rows = np.arange(size).reshape(*endless.shape[:-1], 1, 1, -1)
    used = chain.weight > 0
    places = np.broadcast_to(rows, used.shape)[used], (rows[..., :1] + chain.successor)[used]
    matrix = sparse.eye_array(size, format="csc") - sparse.csc_array((chain.weight[used], places), shape=(size, size))
    # The diagonal dominates, so no pivoting is needed, and a symmetric ordering keeps the factors small.
    factors = sparse.linalg.splu(matrix, "MMD_AT_PLUS_A", 0, relax=1, panel_size=1, options={"SymmetricMode": True})
    return factors.solve(chain.reward.ravel()).reshape(endless.shape) + endless


def not_converged(discount: float) -> str:
    return (
        f"the exact values did not converge at discount {discount:g}: rewards may add up without end, or settle too "
        "slowly; use a lower discount"
    )


def _converged(solution: Solution, discount: float) -> Solution:
    if not solution.converged:
        raise UsageError(not_converged(discount))
    return jax.device_get(solution)


def _tables(world: Any) -> MDP:
    mdp = world if isinstance(world, MDP) else jax.jit(type(world).mdp)(world.replace(name=""))
    if mdp is None:
        raise UsageError(f"{world.name or type(world).__name__} is not a finite MDP, so it has no exact solution")
    if mdp.num_states < _WORTH_TRIMMING:
        return mdp
    possible = np.asarray(mdp.probability).any(axis=(0, 1))
    outcomes = (
        np.asarray(table)[..., possible] for table in (mdp.next_state, mdp.probability, mdp.reward, mdp.terminated)
    )
    return MDP(*outcomes, mdp.start, mdp.legal)  # type: ignore[call-arg]
