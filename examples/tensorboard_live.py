"""Every curve, live in TensorBoard: run this, then `tensorboard --logdir tensorboard`. Needs tensorboardX."""

from tensorboardX import SummaryWriter

import rljax

with SummaryWriter("tensorboard") as writer:

    def log(report):
        for point in report.curves.itertuples():
            writer.add_scalar(f"{point.curve}/rate={point.learning_rate}/seed={point.seed}", point.value, point.x)

    rates = {"learning_rate": [1e-4, 1e-3]}
    result = rljax.sweep("cartpole", "ppo", vary=rates, steps=40_000, eval_curve=True, callback=log)

print(result.runs[["learning_rate", "greedy_return"]])
