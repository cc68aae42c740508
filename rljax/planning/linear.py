"""The Bellman equations of chains that all end, solved to the last digits."""

import contextlib
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np
from scipy.sparse import csgraph, csr_array, diags_array, linalg

from rljax.planning.graphs import depths
from rljax.planning.reduction import reduce_states
from rljax.planning.sparse import CANCELLED, Progress, SparseMDPs

FAINT = 1e-280
"""A value below this is about to underflow, and tells nothing."""
_NARROW = 64  # if no step skips more states than this, their own order is a good one to eliminate them in
_SMALL_CORE = 500  # states; filling in this many completely is quick
_AS_GIVEN, _LEAST_FILL = "NATURAL", "MMD_AT_PLUS_A"  # orders of elimination
_QUICK = {_AS_GIVEN: 2**17, _LEAST_FILL: 2**11}  # states that are surely factorised within a second
_STABILISER = 1 + 4 * np.finfo(float).eps  # keeps a chain that hardly ever ends from being singular
_SETTLED = 1e-7  # a correction this small leaves an error of its square
_CORRECTIONS, _ATTEMPTS = 3, 4
_ITERATIVE_BLUR = 1e-6
_SECONDS_PER_REPORT = 0.2

Solver = Callable[[np.ndarray], np.ndarray]


def chain_values(chains: SparseMDPs, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
    """v, and what v would be if no rewards cancelled, which is the scale of its rounding."""
    (solve, blur), reward = _solver(chains, progress), chains.reward[:, 0]
    v = solve(reward)
    size = np.abs(solve(np.abs(reward)) if reward.min() < 0 < reward.max() else v)
    if blur.any():
        size += (blur * chains.by_problem(np.maximum, size))[chains.problem]
    rough = np.ones(len(v), bool)
    for _ in range(_CORRECTIONS):
        # From differences of values, the residual is accurate however large they are.
        flows = chains.onward.data * (v[chains.onward.indices] - v[chains.rows])
        correction = solve(reward - chains.leak[:, 0] * v + np.bincount(chains.rows, flows, len(v)))
        v = np.where(rough, v + correction, v)
        rough &= chains.by_problem(np.logical_or, ~(np.abs(correction) <= _SETTLED * size + FAINT))[chains.problem]
        if not rough.any():
            return np.where(np.abs(v) < CANCELLED * size + np.finfo(float).tiny, 0, v), size
    hard = chains.only(np.flatnonzero(rough))
    v[rough] = reduce_states(hard, reward[rough], progress)
    mixed = hard.reward.min() < 0 < hard.reward.max()
    size[rough] = reduce_states(hard, np.abs(reward[rough]), progress) if mixed else np.abs(v[rough])
    return v, size


def _solver(chains: SparseMDPs, progress: Progress) -> tuple[Solver, np.ndarray]:
    """An approximate solver, and for each chain the share of its largest value that smaller ones are blurred by.

    Narrow chains share one factorisation, and each of the others has its own.
    """
    system = diags_array(chains.outflow[:, 0] * _STABILISER, format="csr") - chains.onward
    system.sort_indices()
    wide = np.unique(chains.problem[chains.rows[np.abs(chains.rows - chains.onward.indices) > _NARROW]])
    parts: list[tuple[Any, Solver]] = []
    blur = np.zeros(len(chains.firsts) - 1)
    for problem in wide:
        own = slice(*chains.firsts[problem : problem + 2])
        block = system[own, own]
        blur[problem] = _ITERATIVE_BLUR * _fills_in(block)
        parts.append((own, _iterative(block, progress) if blur[problem] else _direct(block, progress)))
    if (narrow := ~np.isin(chains.problem, wide)).any():
        factors = _factors(system[narrow][:, narrow] if len(wide) else system, _AS_GIVEN, progress)
        parts.append((narrow, lambda reward: factors.solve(reward, "T")))

    def solve(reward: np.ndarray) -> np.ndarray:
        v = np.empty_like(reward)
        for states, solver in parts:
            progress(0)
            v[states] = solver(reward[states])
        return v

    return solve, blur


def _direct(system: csr_array, progress: Progress) -> Solver:
    """LU factors in an order of little fill. Crowded states go last, as ordering them takes the square of the time."""
    ordinary = _links(system)[1]
    if ordinary.all():
        factors = _factors(system, _LEAST_FILL, progress)
        return lambda reward: factors.solve(reward, "T")
    rank = np.arange(len(ordinary)) + len(ordinary)
    if ordinary.any():
        rank[ordinary] = _factors(system[ordinary][:, ordinary], _LEAST_FILL, progress).perm_c
    order = np.argsort(rank)
    factors, back = _factors(system[order][:, order], _AS_GIVEN, progress), np.argsort(order)
    return lambda reward: factors.solve(reward[order], "T")[back]


def _links(system: csr_array) -> tuple[csr_array, np.ndarray]:
    """Which states touch, and flags of the ordinary ones. The rest are crowded, as a start that all return to is."""
    links = (system != 0) + (system.T != 0)
    return links, np.diff(links.indptr) <= 10 * np.sqrt(system.shape[0])


def _factors(system: csr_array, ordering: str, progress: Progress) -> linalg.SuperLU:
    # The diagonal dominates, so no pivoting is needed. The transpose is in the layout that SuperLU takes.
    factorise = functools.partial(
        linalg.splu, system.T, ordering, 0, relax=1, panel_size=1, options={"SymmetricMode": True, "Equil": False}
    )
    progress(0)
    return factorise() if system.shape[0] <= _QUICK[ordering] else _while_reporting(factorise, progress)


def _iterative(system: csr_array, progress: Progress) -> Solver:
    """BiCGSTAB, which is quick on just those chains whose factors are dense: the ones that mix well."""
    diagonal = system.diagonal()
    scaled = diags_array(1 / diagonal) @ system
    factorised = functools.cache(lambda: _direct(system, progress))

    def solve(reward: np.ndarray) -> np.ndarray:
        scale = np.abs(reward / diagonal).max() or 1.0  # the method's own tests of breakdown are absolute
        target, guess = reward / diagonal / scale, np.zeros(len(reward))
        for attempt in range(_ATTEMPTS):
            with np.errstate(all="ignore"):
                v = linalg.bicgstab(scaled, target, guess, rtol=1e-8, maxiter=2000, callback=lambda _: progress(0))[0]
                # It can break down, or drift from the residual that it reports.
                if np.linalg.norm(scaled @ v - target) <= 1e-7 * np.linalg.norm(target):
                    return v * scale
            guess = np.random.default_rng(attempt).normal(size=len(reward)) * np.abs(target).mean()
        return factorised()(reward)

    return solve


def _fills_in(system: csr_array) -> bool:
    """Whether the states have far wider fronts than those of a map, and are no tree, so that no order is good."""
    size = system.shape[0]
    if size <= 2 * _SMALL_CORE:
        return False
    links, ordinary = _links(system)
    if np.count_nonzero(~ordinary) > _SMALL_CORE:
        return True
    links = links[ordinary][:, ordinary]
    count, components = csgraph.connected_components(links, connection="strong")
    cycles = (links.nnz - len(components)) // 2 - len(components) + count
    depth = depths(links.indices, links.indptr, np.unique(components, return_index=True)[1])
    front = np.unique(components.astype(np.int64) * size + depth, return_counts=True)[1].max()
    return bool(cycles > _SMALL_CORE and front > 6 * np.sqrt(size))


def _while_reporting(call: Callable[[], Any], progress: Progress) -> Any:
    """The result of a call that cannot be interrupted. If `progress` raises, it is left to finish unheeded."""
    result: Future[Any] = Future()

    def work() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    while True:
        with contextlib.suppress(TimeoutError):
            return result.result(_SECONDS_PER_REPORT)
        progress(0)
