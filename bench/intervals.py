"""How often a 95% interval holds the truth: on drawn scores, and on real sweeps that pool their worlds."""

import numpy as np

import rljax
from rljax import MDP, envs, stats
from rljax.results.lines import mean_curve

HONEST = {"at_least": 0.92, "at_most": 0.98}
SWEEPS = 400


def run(report):
    drawn(report)
    pooled(report, "8 mazes x 32 seeds", mazes, seeds=32, steps=50_000)
    # Here a tenth of the mazes hold most of the mean, and eight mazes often include none of them.
    pooled(report, "the same, stopped before most are learned", mazes, seeds=32, steps=10_000)
    pooled(report, "500 bandits x 1 seed", bandits, seeds=1, steps=300)


def drawn(report):
    generator = np.random.default_rng(0)
    for seeds in (2, 3, 4, 5, 6, 8, 10, 32, 256, 4096):
        normal = generator.normal(size=(8000, seeds))
        for statistic in stats.STATISTICS:
            interval = stats.interval(normal, statistic)
            if not np.isnan(interval.low).all():
                report.figure(f"{statistic} of {seeds} normal scores", holds(interval, 0), **HONEST)
        skewed = stats.interval(generator.exponential(size=normal.shape))
        report.figure(f"mean of {seeds} exponential scores", holds(skewed, 1))


def mazes(number):
    return envs.random_mazes(8, seed=number)


def bandits(number):
    means = np.random.default_rng(number).normal(size=(500, 1, 10, 1))
    return [envs.from_mdp(MDP.from_successors(0 * arms, 1, arms), reward_noise=1.0) for arms in means]


def pooled(report, title, make_worlds, **budget):
    """Each sweep has new worlds. The truth is the mean over all of them."""
    found = {"summary": [], "compare": [], "band, halfway": []}
    for number in range(SWEEPS):
        options = {"vary": {"epsilon": [0.1, 0.3]}, "exact": False, "keep_agents": False, "progress": False, **budget}
        result = rljax.sweep(make_worlds(number), "q-learning", **options)
        found["summary"].append(result.summary(pool_envs=True).loc[0, ["mean", "mean_low", "mean_high"]])
        found["compare"].append(result.compare({"epsilon": 0.1}, {"epsilon": 0.3}))
        found["band, halfway"].append(np.array(mean_curve(result, "score", result.samples(True), 0))[:, 50])
    for name, intervals in found.items():
        interval = stats.Interval(*np.array(intervals, float).T)
        report.figure(f"{title}: {name}", holds(interval, interval.estimate.mean()), sweeps=SWEEPS, **HONEST)


def holds(interval, truth):
    return np.mean((interval.low <= truth) & (truth <= interval.high))
