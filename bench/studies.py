"""The tuner beside the full grid and Optuna, on tasks that it was not designed on; and the cost of growing a sweep."""

import tempfile
import time
from typing import Any, NamedTuple

import numpy as np

import rljax
from bench.report import installed
from rljax import agents, envs, search, stats

REPEATS, OPTUNA_REPEATS = 10, 3


class Task(NamedTuple):
    worlds: Any
    agent: Any
    space: dict
    steps: int
    metric: str
    samples: int = 128
    seeds: int = 32
    true_seeds: int = 512


def tasks():
    rates = {"step_size": search.log(0.003, 1), "epsilon": search.log(0.003, 1)}
    # A coin lies beside the start, and the prize far off. Only long exploring finds it, and earns nothing meanwhile.
    lure = rljax.MDP.from_outcomes(
        {s: [[(1, s + 1, 100 * (s == 7), s == 7)], [(1, 0, 0.3 * (s == 0), True)]] for s in range(8)} | {8: []}
    )
    slow = {"epsilon_steps": search.log(1000, 270_000, whole=True), "step_size": search.log(0.01, 1)}
    learning = {"learning_rate": search.log(1e-5, 3e-2), "discount": search.linear(0.8, 0.999)}
    small = {"samples": 32, "seeds": 16, "true_seeds": 96}
    return {
        "four-rooms": Task(
            "four-rooms", "sarsa-lambda", rates | {"trace_decay": search.linear(0, 1)}, 100_000, "final_reward"
        ),
        "lake": Task(
            "frozen-lake-8x8", "expected-sarsa", rates | {"initial_value": search.linear(0, 1)}, 300_000, "final_return"
        ),
        "4 mazes": Task(envs.random_mazes(4, 11, seed=5, slip=0.1), "dyna-q", rates, 15_000, "final_reward", 64),
        "slow start": Task(
            envs.from_mdp(lure), agents.QLearning(epsilon=1, epsilon_end=0.01), slow, 300_000, "final_return"
        ),
        "dqn": Task(
            "cartpole",
            agents.DQN(hidden=(32,), batch_size=32, capacity=8000, epsilon_steps=4000),
            learning,
            40_000,
            "score",
            **small,
        ),
        "ppo": Task("cartpole", agents.PPO(hidden=(32,), num_envs=8, rollout=16), learning, 40_000, "score", **small),
    }


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def scores(task, configs, seeds):
    """`[configurations, seeds]`, as means over the worlds."""
    options = {"steps": task.steps, "exact": False, "eval_episodes": 0, "progress": False}
    result = rljax.sweep(task.worlds, task.agent, configs=configs, seeds=seeds, **options)
    return result.runs[task.metric].fillna(0).to_numpy().reshape(-1, len(configs), len(seeds)).mean(axis=0)


def is_as_good(task, ours, theirs):
    """Whether a paired test on as many fresh seeds as the grid had fails to show `theirs` better."""
    fresh = range(10**6, 10**6 + task.seeds)
    return ours == theirs or stats.paired_difference(*scores(task, [ours, theirs], fresh)).high >= 0


def run(report):
    covered = [each for name, task in tasks().items() for each in race(report, name, task)]
    report.figure("share of the winners' intervals that hold the truth", np.mean(covered), at_least=0.9)
    with tempfile.TemporaryDirectory() as out:
        options = {"vary": {"step_size": [0.1, 0.5]}, "steps": 300_000, "progress": False}
        for seeds in (2000, 200):  # to compile
            rljax.sweep("windy", "sarsa", seeds=seeds, **options | {"steps": 100})
        first = rljax.sweep("windy", "sarsa", seeds=2000, out=out, **options).timings["run"]
        grown, whole = timed(rljax.sweep, "windy", "sarsa", seeds=2200, out=out, **options)
    report.figure(
        "a tenth more seeds: share of the training time",
        grown.timings["run"] / first,
        at_most=0.2,
        whole_call=whole / first,
    )


def race(report, name, task):
    steps, times, as_good, covered, against = [], [], [], [], []
    options = {"samples": task.samples, "steps": task.steps, "metric": task.metric, "exact": False, "eval_episodes": 0}
    for repeat in range(REPEATS):
        seeds, configs = range(100 * repeat, 100 * repeat + task.seeds), search.sobol(task.space, task.samples, repeat)
        tuning, seconds = timed(
            rljax.tune, task.worlds, task.agent, task.space, seeds=seeds, search_seed=repeat, progress=False, **options
        )
        grid, grid_seconds = timed(scores, task, configs, seeds)
        steps.append(tuning.steps_used / (grid.size * len(tuning.confirmation.configs) * task.steps))
        times.append(seconds / grid_seconds)
        as_good.append(is_as_good(task, tuning.best, configs[grid.mean(axis=1).argmax()]))
        truth = scores(task, [tuning.best], range(10**4, 10**4 + task.true_seeds)).mean()
        covered.append(tuning.score.low <= truth <= tuning.score.high)
        if repeat >= REPEATS - OPTUNA_REPEATS and installed("optuna"):
            from bench.baselines import optuna_trials

            theirs, trials = optuna_trials.best_within(5 * seconds, task, repeat)
            against.append((is_as_good(task, tuning.best, theirs), is_as_good(task, theirs, tuning.best), trials))
    early = tuning.standings.iloc[:, 0]
    report.figure(
        f"{name}: share of the grid's steps",
        max(steps),
        at_most=0.2,
        winner_led_early=(early < early[tuning.winner]).mean(),
    )
    report.figure(
        f"{name}: share of its time", np.median(times), at_most=0.25, first=times[0], grid_seconds=grid_seconds
    )
    report.figure(f"{name}: winners as good as the grid's", np.mean(as_good), at_least=0.9, covered=np.mean(covered))
    if against:
        ours, theirs, trials = np.mean(against, axis=0)
        report.figure(
            f"{name}: as good as Optuna's in five times the time", ours, at_least=1, reverse=theirs, trials=trials
        )
    return covered
