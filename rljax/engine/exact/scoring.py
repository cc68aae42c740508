"""The exact regret and Q error of trained runs."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from rljax.base.machine import cores
from rljax.base.trees import Arrays
from rljax.compiler import device
from rljax.engine.plan.groups import Group, Stack
from rljax.planning.optimum import Optimum
from rljax.planning.problems import policy_at
from rljax.planning.regret import regrets
from rljax.planning.sparse import HUB, Progress, across, unwatched

SCORED = ("values", "policy", "curve.greedy")
"""The outputs that scores take the place of."""
_CHUNK_ENTRIES = 2**17  # of the policies that are judged at once


def score(
    group: Group, answers: Stack, configs: np.ndarray, outputs: Arrays, size: int, progress: Progress = unwatched
) -> Arrays:
    """`outputs`, with the tables and policies of its runs turned into scores, at most `size` runs at a time.

    `answers` holds a `Solved` for each configuration, and `progress` counts runs.
    """
    solved, lost = answers.take(configs)[0], outputs["column.diverged"]
    problems = np.array([each.problem for each in solved])
    scores = {"column.regret": np.empty(len(configs))}
    if "curve.greedy" in outputs:
        scores["curve.regret"] = np.empty(outputs["curve.greedy"].shape[:2])
    if group.agents[0].estimates == "q":
        scores["column.q_error"] = np.empty(len(configs))

    def some(runs: list[int]) -> None:
        optimum, own = solved[runs[0]].optimum, problems[runs]
        regret = _regrets(optimum, own, outputs["policy"][runs], progress)
        scores["column.regret"][runs] = np.where(lost[runs], np.nan, regret)
        if "curve.regret" in scores:
            for point, weights in enumerate(outputs["curve.greedy"].swapaxes(0, 1)):
                scores["curve.regret"][runs, point] = _regrets(optimum, own, weights[runs], progress)
        if "column.q_error" in scores:
            errors = _q_errors(optimum, own, outputs["values"][runs])
            scores["column.q_error"][runs] = np.where(lost[runs], np.nan, errors)
        progress(len(runs))

    together = defaultdict(list)
    for run, each in enumerate(solved):
        together[each.optimum].append(run)
    size = max(1, min(size, _CHUNK_ENTRIES // outputs["policy"][0].size))
    # An accelerator's block is huge, and its one worker leaves the other cores free.
    with ThreadPoolExecutor(cores() // device.workers()) as pool:
        list(pool.map(some, [runs[i : i + size] for runs in together.values() for i in range(0, len(runs), size)]))
    return {name: array for name, array in outputs.items() if name not in SCORED} | scores


def _regrets(optimum: Optimum, problems: np.ndarray, weights: np.ndarray, progress: Progress) -> np.ndarray:
    progress(0)
    places, run = optimum.mdps.places(problems)
    state = optimum.mdps.state[places]
    return regrets(optimum, problems, policy_at(state, _rows(weights, run, state)), progress)


def _q_errors(optimum: Optimum, problems: np.ndarray, tables: np.ndarray) -> np.ndarray:
    places, run = optimum.mdps.places(problems)
    state, loss = optimum.mdps.state[places], optimum.loss.take(places, axis=0)
    learned = _rows(tables, run, state)
    counted = (optimum.mdps.reward.take(places, axis=0) > -np.inf) & (learned != -np.inf) & (state != HUB)[:, None]
    with np.errstate(invalid="ignore", over="ignore"):
        squares = np.where(counted, learned - (optimum.v[places, None] - loss), 0) ** 2
        return np.sqrt(np.bincount(run, across(np.add, squares)) / np.bincount(run, across(np.add, counted * 1)))


def _rows(tables: np.ndarray, run: np.ndarray, state: np.ndarray) -> np.ndarray:
    return tables.reshape(-1, tables.shape[-1]).take(run * tables.shape[1] + state, axis=0)
