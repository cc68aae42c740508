"""Optuna's TPE with Hyperband pruning. A trial is a few seeds of rljax's own compiled learner, on all cores."""

import numpy as np
import optuna

from rljax import search
from rljax.engine.execute.phases import compile_all, workers
from rljax.engine.execute.workloads import Workload
from rljax.engine.plan import design, groups
from rljax.run.loop import SEGMENT

SEEDS, WINDOWS = 4, 10


def best_within(seconds, task, seed):
    """The settings that it likes best after `seconds`, and the trials that it began. Compiling is not counted."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    pruner = optuna.pruners.HyperbandPruner(min_resource=1, max_resource=WINDOWS)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    options = design.Options(task.steps, None, WINDOWS, False, False, 0, False)

    def objective(trial):
        settings = {
            name: (trial.suggest_int if axis.whole else trial.suggest_float)(name, axis.low, axis.high, log=axis.log)
            for name, axis in task.space.items()
        }
        seeds = range(SEEDS * trial.number, SEEDS * (trial.number + 1))
        for window, value in enumerate(readings(settings, seeds), 1):
            trial.report(value, window)
            if window < WINDOWS and trial.should_prune():
                raise optuna.TrialPruned
        return value

    def readings(settings, seeds):
        (group,) = groups.make_groups(design.make_design(task.worlds, task.agent, None, [settings], seeds, options))
        workload = Workload(group, options)
        workload.fit(group.num_runs, 2**32)
        compile_all([workload], pool, lambda: None, False)
        rows = np.resize(np.arange(group.num_runs), (-(-group.num_runs // np.prod(workload.shape)), *workload.shape))
        inputs = [workload.inputs(block) for block in rows]
        blocks = [(workload.call("start", each), np.zeros(workload.shape.tiles, np.int32)) for each in inputs]
        names = workload.layout.stages.sum_names(
            workload.layout.joined(*workload.layout.split(workload.layout.leaves)), workload.layout.budget
        )
        total, count = map(names.index, ("rewards", "steps" if task.metric == "final_reward" else "episodes"))
        for window, ticks in enumerate(np.diff(group.budget.edges, prepend=0)):
            workload.segments = -(-ticks // SEGMENT)
            blocks = list(
                pool.map(lambda each, block: waited(workload.call("advance", each, *block)[:2]), inputs, blocks)
            )
            sums = np.concatenate(
                [np.array(state["totals.high"])[:, :, window].reshape(-1, len(names)) for state, _ in blocks]
            )
            yield float(np.mean(sums[:, total] / np.maximum(sums[:, count], 1)))

    def waited(block):
        return block[0], np.asarray(block[1])

    with workers() as pool:
        next(readings(search.sobol(task.space, 1)[0], range(SEEDS)))
        study.optimize(objective, timeout=seconds)
    return study.best_params, len(study.trials)
