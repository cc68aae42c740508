"""A learning-rate sweep of DQN on CartPole, in one compiled program, and the best agent taken out of it."""

import rljax

result = rljax.sweep("cartpole", "dqn", vary={"learning_rate": [1e-5, 1e-4, 1e-3, 1e-2]}, seeds=3, steps=40_000)
print(result.summary()[["learning_rate", "iqm", "iqm_low", "iqm_high", "diverged", "tied_with_best"]])
rljax.plots.sensitivity(result, "learning_rate", "learning_rates.png")

best = result.agent(result.runs["greedy_return"].idxmax())
print("With the pole falling to the right, it pushes", ["left", "right"][best.act([0.0, 0.0, 0.1, 1.0])])
