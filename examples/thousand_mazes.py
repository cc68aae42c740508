"""Which step size and learner do best over a thousand different mazes?"""

import rljax
from rljax import agents, envs

mazes = envs.random_mazes(1000, size=11, slip=0.1)
result = rljax.sweep(mazes, [agents.Sarsa(), agents.QLearning()], vary={"step_size": [0.1, 0.5]}, steps=30_000)

summary = result.summary("regret", pool_envs=True)
print(summary[["agent", "step_size", "runs", "mean", "mean_low", "mean_high", "optimal", "tied_with_best"]])
print(result.compare({"agent": "q-learning", "step_size": 0.5}, {"agent": "sarsa", "step_size": 0.5}, "regret"))
rljax.plots.curves(result, "mazes.png")
rljax.plots.episode_gif(mazes[0], result.agent(3), "maze.gif")
