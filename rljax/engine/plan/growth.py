"""Whether a sweep is a stored one with more added, and which of its configurations are the stored ones."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from rljax.engine.plan import description
from rljax.engine.plan.design import Design
from rljax.results.folder import NotTheSame, is_older
from rljax.results.identity import Identity, identities, seeds_of
from rljax.results.sameness import difference
from rljax.run.budget import StepBudget
from rljax.run.curves import windows_in_a_tenth

_KEEP_ALL = "a folder only grows, so keep all that it has, or use another folder"


def stored_configs(record: Mapping[str, Any], design: Design, given: Mapping[str, Any]) -> np.ndarray:
    """For each configuration of `design`, whose specification is `given`, its number in a finished sweep, or -1."""
    stored = record["specification"]
    if is_older(record) or "race" in stored:
        raise NotTheSame(difference(stored, given))
    options = _stored_options(stored, design)
    envs = _places(record, given, "envs", design.twins)
    agents = _places(record, given, "agents", ())
    seeds = seeds_of(stored)
    if len(lacking := np.setdiff1d(seeds, design.seeds)):
        raise NotTheSame(f"it has seed {lacking[0]}, and these seeds do not; {_KEEP_ALL}")
    as_stored = dataclasses.replace(
        design,
        envs=[design.envs[place] for place in envs],
        agents=[design.agents[place] for place in agents],
        twins=design.twins[envs],
        pairs=np.array(stored["pairs"]),
        labels=stored["configurations"],
        seeds=seeds.astype(np.int32),
        options=options,
    )
    if found := difference(stored, description.specification(as_stored)):
        raise NotTheSame(found)
    if _points(as_stored) != _points(dataclasses.replace(as_stored, agents=design.agents)):
        raise NotTheSame("the new agents take more steps at once than its curves' windows hold; use another folder")
    numbers = {(envs[env], agents[agent]): config for config, (env, agent) in enumerate(stored["pairs"])}
    configs = np.array([numbers.pop(tuple(pair), -1) for pair in design.pairs.tolist()])
    if numbers:
        raise NotTheSame(f"it has {_labels(stored, min(numbers.values()))}, and this sweep does not; {_KEEP_ALL}")
    return configs


def _stored_options(stored: Mapping[str, Any], design: Design) -> Any:
    """Those of `design`, with the stored number of steps if the runs can carry on from there."""
    options, kept = design.options, stored.get("keep_state", False)
    if kept and not options.keep_state:
        raise NotTheSame("it keeps its runs' state; add keep_state=True (--keep-state), or use another folder")
    if not options.steps or options.steps <= (stored["steps"] or options.steps):
        return options
    if not kept:
        raise NotTheSame(
            f"steps was {stored['steps']} and is now {options.steps}, and its runs did not keep their state; use "
            "another folder, with keep_state=True (--keep-state) if you may want still more"
        )
    for agent in {agent.parallel_envs or 1: agent for agent in design.agents}.values():
        budget, lanes = design.budget(design.envs[0], agent), agent.parallel_envs or 1
        assert isinstance(budget, StepBudget)
        if np.concatenate([[0], budget.edges])[-1 - windows_in_a_tenth(budget.points)] * lanes < stored["steps"]:
            raise NotTheSame(
                f"it has {stored['steps']:,} steps, and the score needs a last tenth that comes after them; give an "
                "eighth more steps or over"
            )
    return dataclasses.replace(options, steps=stored["steps"], points=stored["points"])


def _places(record: Mapping[str, Any], given: Mapping[str, Any], side: str, twins: Any) -> list[int]:
    """Where each stored agent or world stands now. One whose code reads differently is left for `difference`."""
    stored = record["specification"]
    old, new = identities(stored, side, record["twins"] if side == "envs" else ()), identities(given, side, twins)
    places: dict[int, int] = {}
    likenesses: tuple[Callable[[Identity], Hashable], ...] = (lambda each: each, lambda each: each._replace(source=""))
    for likeness in likenesses:
        free, taken = defaultdict[Hashable, list[int]](list), set(places.values())
        for place in reversed(range(len(new))):
            free[likeness(new[place])] += [place] * (place not in taken)
        for variant, identity in enumerate(old):
            if variant not in places and free[likeness(identity)]:
                places[variant] = free[likeness(identity)].pop()
    for variant in sorted(set(range(len(old))) - places.keys())[:1]:
        name = stored[side][variant]["name"]
        if side == "envs" and old[variant].settings in {
            new[place].settings for place in {*range(len(new))} - {*places.values()}
        }:
            raise NotTheSame(
                f"a world ahead of {name} changes its random numbers; list the new worlds last, "
                "and give the values of one world in vary"
            )
        if stored["configurations"] == given["configurations"] and stored["pairs"] == given["pairs"]:
            raise NotTheSame(difference(stored, {**given, "seeds": stored["seeds"]}))
        config = next(number for number, pair in enumerate(stored["pairs"]) if pair[side == "agents"] == variant)
        raise NotTheSame(f"it has {_labels(stored, config)}, and this sweep does not; {_KEEP_ALL}")
    return [places[variant] for variant in range(len(old))]


def _points(design: Design) -> int:
    return design.budget(design.envs[0], design.agents[0]).points


def _labels(stored: Mapping[str, Any], config: int) -> str:
    labels = {name: values[config] for name, values in stored["configurations"].items() if values[config] is not None}
    settings = [f"{name}={value}" for name, value in labels.items() if name not in ("env", "agent")]
    return f"{labels['agent']} in {labels['env']}" + f" with {', '.join(settings)}" * bool(settings)
