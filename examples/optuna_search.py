"""Optuna proposes a batch of settings, one sweep tries them all, and Optuna hears the results. Needs optuna."""

import optuna

import rljax

optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0, constant_liar=True))
space = {name: optuna.distributions.FloatDistribution(0.01, 1, log=True) for name in ("step_size", "epsilon")}

for _ in range(4):  # only the first batch compiles
    trials = [study.ask(space) for _ in range(16)]
    result = rljax.sweep(
        "windy", "sarsa", configs=[trial.params for trial in trials], seeds=32, steps=10_000, exact=False
    )
    scores = result.summary().set_index(list(space))["mean"]
    for trial in trials:
        study.tell(trial, scores[tuple(trial.params[name] for name in space)])

print(f"Best final return {study.best_value:.1f}, with {study.best_params}")
