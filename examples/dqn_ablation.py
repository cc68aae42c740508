"""What replay and the target network are for. A capacity of one batch leaves only the newest steps to learn from."""

import rljax

vary = {"capacity": [64, 50_000], "target_period": [1, 500]}
result = rljax.sweep("cartpole", "dqn", vary=vary, seeds=3, steps=40_000)
print(result.summary()[["capacity", "target_period", "mean", "mean_low", "mean_high", "diverged"]])
rljax.plots.curves(result, "ablation.png")
