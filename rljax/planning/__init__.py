"""Exact planning in finite MDPs, as pure functions that jit and vmap. They work in float64 where JAX's x64 is on."""

from rljax.planning.backups import bellman_expectation, bellman_optimality, q_from_v, reachable
from rljax.planning.evaluation import policy_evaluation
from rljax.planning.exact import evaluate, solve
from rljax.planning.iteration import policy_iteration, value_iteration
from rljax.planning.solution import Solution

__all__ = [
    "Solution",
    "bellman_expectation",
    "bellman_optimality",
    "evaluate",
    "policy_evaluation",
    "policy_iteration",
    "q_from_v",
    "reachable",
    "solve",
    "value_iteration",
]
