"""Live metrics in TensorBoard: run this, then `tensorboard --logdir tensorboard`. Needs tensorboardX."""

from tensorboardX import SummaryWriter

import rljax

with SummaryWriter("tensorboard") as writer:

    def log(report):
        for run in report.runs.dropna(subset="recent_return").itertuples():
            writer.add_scalar(f"return/rate={run.learning_rate}/seed={run.seed}", run.recent_return, run.steps)

    result = rljax.sweep("cartpole", "dqn", vary={"learning_rate": [1e-4, 1e-3]}, steps=40_000, callback=log)

print(result.runs[["learning_rate", "greedy_return"]])
