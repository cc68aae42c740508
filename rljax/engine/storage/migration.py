"""Carrying on with a sweep that was checkpointed in format 1 or 2. It ends as it would have then."""

import dataclasses

import numpy as np

from rljax.base.trees import Arrays
from rljax.engine.plan.design import Design
from rljax.engine.storage.pieces import TICK, Piece
from rljax.run.curves import FIRST_SUMS

_NEVER_HAD = ("column.mean_reward", "column.final_reward", "column.mean_length", "column.untrained", "curve.reward")


def with_shared_noise(design: Design) -> Design:
    """A run's random numbers came from its seed alone."""
    envs = [env.replace(noise_id=np.uint32(0)) if env.noise_id else env for env in design.envs]
    return dataclasses.replace(design, envs=envs, twins=np.zeros_like(design.twins), pads_as_before=True)


def upgraded(saved: Piece, shapes: Arrays) -> Piece:
    """Runs under way, with the state that they have today. Format 1 kept more of n-step SARSA's window."""
    whole = {TICK, "episode.reward"} <= saved.arrays.keys()
    if "episode.excess" in saved.arrays or not whole:
        return saved
    arrays = dict(saved.arrays)
    arrays["episode.excess"] = arrays["episode.weight"] = np.zeros_like(arrays["episode.reward"])
    arrays["highest.state"] = arrays["highest.action"] = np.zeros(len(saved.rows), np.uint32)
    for name in [name for name in arrays if name.endswith(".last_fade")]:  # a trace's latest fading was kept apart
        arrays[name.replace(".last_fade", ".fade")] = (
            arrays[name.replace(".last_fade", ".fade")] * arrays[name][:, None]
        )
    for name in ("totals.high", "totals.low"):
        # Every step weighed the same, and belonged to a counted episode. The other new sums are dropped at the end.
        steps = arrays[name][..., [FIRST_SUMS.index("steps")]]
        added = shapes[name].shape[-1] - arrays[name].shape[-1]
        arrays[name] = np.concatenate([arrays[name], steps.repeat(added, axis=-1)], axis=-1)
    return saved._replace(arrays={name: x.astype(shapes[name].dtype) for name, x in arrays.items() if name in shapes})


def without_additions(outputs: Arrays, design: Design) -> Arrays:
    """Without the outputs that only part of training, or only some of the runs, could have."""
    dropped = (*_NEVER_HAD, *(["curve.length"] if design.options.steps else []))
    return {name: array for name, array in outputs.items() if name not in dropped and not name.startswith("tally.")}
