"""The solvers as the host calls them: in float64, with NumPy results, and an error in place of a wrong answer."""

import numpy as np
from jax.typing import ArrayLike

from rljax.base.errors import UsageError
from rljax.mdp import MDP, checked_policy
from rljax.planning.chains import policy_values
from rljax.planning.optimum import optimise
from rljax.planning.problems import policy_at, pose, tables_of
from rljax.planning.solution import Solution
from rljax.planning.sparse import HUB, Progress, unwatched
from rljax.protocol import Env
from rljax.settings import checked, fraction


def solve(world: Env | MDP, discount: float = 0.99, progress: Progress = unwatched) -> Solution:
    """The optimal values and actions of a finite environment or MDP. Any choice among those actions is optimal.

    `progress` is called with 0 a few times a second, and may raise to stop the work.
    """
    discount, mdp = checked("discount", discount, fraction), tables_of([world])
    if mdp.num_actions == 1:
        return evaluate(world, np.ones((mdp.num_states, 1)), discount, progress)
    found = optimise(pose(mdp, [discount]), progress)
    real = found.mdps.state != HUB
    v, optimal = _defined(found.v, discount), found.optimal[real]
    policy, start_value = optimal / optimal.sum(axis=1, keepdims=True), found.mdps.at_start(v)[0]
    return Solution(v[real], (v[:, None] - found.loss)[real], policy, start_value, np.True_, found.rounds)


def evaluate(world: Env | MDP, policy: ArrayLike, discount: float = 0.99, progress: Progress = unwatched) -> Solution:
    """The values of a policy of `[S]` actions or `[S, A]` probabilities. `progress` is as in `solve`."""
    discount, mdp = checked("discount", discount, fraction), tables_of([world])
    policy = checked_policy(policy, mdp.num_states, mdp.num_actions, None if mdp.legal is None else mdp.legal[0])
    mdps, (baseline,), *_ = pose(mdp, [discount])
    v = _defined(policy_values(mdps.following(policy_at(mdps.state, policy[mdps.state])), progress), discount)
    with np.errstate(invalid="ignore"):
        staying = np.where(mdps.outflow < 1 - 1e-15, v[:, None], 0) * (1 - mdps.outflow)
        q = np.where(mdps.reward > -np.inf, mdps.reward + mdps.ahead(v) + staying, -np.inf) + baseline
        start_value = mdps.at_start(v)[0] + baseline
    real = mdps.state != HUB
    return Solution(v[real] + baseline, q[real], policy, start_value, np.True_, 0)


def not_converged(discount: float) -> str:
    return (
        f"the exact values did not converge at discount {discount:.15g}: rewards may add up without end; use a lower "
        "discount"
    )


def _defined(v: np.ndarray, discount: float) -> np.ndarray:
    if np.isnan(v).any():
        raise UsageError(not_converged(discount))
    return v
