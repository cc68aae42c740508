"""Six classical experiments from built-in parts. Name some, as `python classical.py 2.6`, to draw only those."""

import itertools
import sys

import numpy as np
from matplotlib.figure import Figure

import rljax
from rljax import agents, envs, plots

AVERAGING = {"step_size": 1, "step_size_power": 1}


def sweep(*arguments, **options):
    return rljax.sweep(*arguments, **{"exact": False, "progress": False, **options})


def bandit_curves(axes):
    """Figure 2.2: epsilon-greedy on the ten-armed testbed"""
    vary = {"epsilon": [0, 0.01, 0.1]}
    result = sweep(envs.random_bandits(2000), agents.QLearning(**AVERAGING), vary=vary, steps=1000)
    plots.curves(result, curve="reward", axes=axes)


def bandit_settings(axes):
    """Figure 2.6: a parameter study of bandit algorithms"""
    bandits = envs.random_bandits(2000)
    for name, agent, setting, powers in [
        ("epsilon-greedy", agents.QLearning(**AVERAGING), "epsilon", range(-7, -1)),
        ("gradient bandit", agents.ActorCritic(value_step_size=1, value_step_size_power=1), "step_size", range(-5, 3)),
        ("UCB", agents.QLearning(**AVERAGING), "ucb", range(-4, 3)),
        ("optimistic greedy", agents.QLearning(epsilon=0), "initial_value", range(-2, 3)),
    ]:
        runs = sweep(bandits, agent, vary={setting: 2.0 ** np.array(powers)}, steps=1000, points=10).runs
        axes.plot(runs.groupby(setting)["mean_reward"].mean(), label=f"{name}: {setting}")
    axes.set_xscale("log", base=2)
    axes.set(ylabel="mean reward over 1,000 steps", ylim=(1, 1.5))
    axes.legend(loc="lower center")


def random_walk(axes):
    """Figure 7.2: n-step TD on the 19-state walk"""
    walk, vary = (
        envs.make("random-walk", length=19, left_reward=-1),
        {"step_size": np.linspace(0, 1, 21), "discount": 1},
    )
    result = sweep(walk, "n-step-td", vary={"n_step": [1, 2, 4, 8, 16, 32], **vary}, seeds=100, episodes=10, exact=True)
    result.runs["error"] = result.curves["value_error"].mean(axis=1)
    for n, runs in result.runs.groupby("n_step"):
        axes.plot(runs.groupby("step_size")["error"].mean(), label=f"n = {n}")
    axes.set(xlabel="step_size", ylabel="RMS error over the first 10 episodes", ylim=(0.25, 0.55))
    axes.legend()


def mountain_car(axes):
    """Figure 10.2: SARSA with tile coding on the mountain car"""
    world, agent = envs.make("mountain-car", time_limit=None), agents.LinearSarsa(epsilon=0, discount=1)
    result = sweep(world, agent, vary={"step_size": [0.1, 0.2, 0.5]}, seeds=100, episodes=500)
    plots.curves(result, curve="length", axes=axes)
    axes.set(yscale="log", ylim=(100, 1000))


def noisy_grid(axes):
    """van Hasselt (2010): Q-learning overestimates in a noisy grid"""

    def outcomes(cell, move):
        after = tuple(np.clip(np.add(cell, move), 0, 2).tolist())
        return [(1, cell, 5, True)] if cell == (0, 2) else [(0.5, after, reward, False) for reward in (-12, 10)]

    moves, cells = [(-1, 0), (0, 1), (1, 0), (0, -1)], itertools.product(range(3), repeat=2)
    grid = rljax.MDP.from_outcomes({cell: [outcomes(cell, move) for move in moves] for cell in cells}, {(2, 0): 1})
    vary = {"step_size_power": [1, 0.8], "step_size": 1, "epsilon": 1, "epsilon_power": 0.5, "discount": 0.95}
    result = sweep(envs.from_mdp(grid), ["q-learning", "double-q"], vary=vary, seeds=2000, steps=10_000)
    plots.curves(result, curve="reward", axes=axes)


def deep_sea(axes):
    """Deep sea: only optimism finds the treasure"""
    configs = [{"epsilon": 0.1}, {"temperature": 0.1}, {"ucb": 0.1}, {"epsilon": 0, "initial_value": 1}]
    world, agent = envs.make("deep-sea", size=16), agents.QLearning(step_size=0.5, discount=1)
    result = sweep(world, agent, configs=configs, seeds=100, episodes=10_000, online_regret=True)
    plots.curves(result, metric="online_regret", axes=axes)


experiments = [bandit_curves, bandit_settings, random_walk, mountain_car, noisy_grid, deep_sea]
if __name__ == "__main__" and sys.argv[1:]:
    experiments = [each for each in experiments if any(word in each.__doc__ for word in sys.argv[1:])] or experiments
columns = min(3, len(experiments))
figure = Figure((7 * columns, 6 * -(-len(experiments) // columns)), layout="constrained")
for place, experiment in enumerate(experiments, 1):
    experiment(axes := figure.add_subplot(-(-len(experiments) // columns), columns, place))
    axes.set_title(experiment.__doc__)
figure.savefig("classical.png", dpi=90)
