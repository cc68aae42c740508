"""The JSON description of a sweep."""

import dataclasses
import functools
import platform
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

from rljax.engine.design import Design, name_of
from rljax.engine.groups import Group
from rljax.envs.grids import Gridworld
from rljax.fingerprints import describe, digest
from rljax.protocol import Agent, Env
from rljax.results.result import MOST_ENVS_APART
from rljax.settings import declared

_PACKAGES = ("rljax-engine", "jax", "jaxlib", "flax", "optax", "numpy", "orbax-checkpoint")


def specification(design: Design) -> dict[str, Any]:
    """All that decides the results. Two sweeps are the same if these are equal."""
    return outline(design) | {"agents": list(map(_agent, design.agents)), "envs": list(map(_env, design.envs))}


def outline(design: Design) -> dict[str, Any]:
    """The part of the specification that is quick to make."""
    seeds = design.seeds
    return {
        **dataclasses.asdict(design.options),
        "seeds": len(seeds) if np.array_equal(seeds, np.arange(len(seeds))) else seeds.tolist(),
        "configurations": design.labels,
        "pairs": design.pairs.tolist(),
        "x64": bool(jax.enable_x64.value),
    }


def particulars(
    design: Design, groups: list[Group], compile_seconds: float, exact_seconds: float, run_seconds: float
) -> dict[str, Any]:
    """How, where and how fast the results were made."""
    return {
        "twins": design.twins.tolist(),
        "parallel_envs": [agent.parallel_envs or 1 for agent in design.agents],
        "groups": [group.configs.tolist() for group in groups],
        "versions": dict(_versions()),
        "devices": [f"{device.platform}: {device.device_kind}" for device in jax.devices()],
        "compile_seconds": compile_seconds,
        "solve_seconds": exact_seconds,
        "run_seconds": run_seconds,
    }


def moves_of_grids(design: Design) -> dict[str, np.ndarray]:
    """What the picture of policies needs of the first few worlds, by their positions."""
    worlds = dict(zip(design.labels["env"], design.pairs[:, 0], strict=True))
    envs = (design.envs[variant] for variant in list(worlds.values())[:MOST_ENVS_APART])
    return {f"moves.{place}": np.asarray(env.moves) for place, env in enumerate(envs) if type(env) is Gridworld}


@functools.cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}


def _settings(subject: Env | Agent) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its settings, and those of its other fields that are not at their defaults."""
    fields = declared(subject)
    others = [field for field in dataclasses.fields(subject) if field.name not in (*fields, "name", "kind", "noise_id")]
    given = {f.name: getattr(subject, f.name) for f in others if getattr(subject, f.name) is not f.default}
    return {name: describe(getattr(subject, name)) for name in fields}, given


def _agent(agent: Agent) -> dict[str, Any]:
    settings, others = _settings(agent)
    return {"name": name_of(agent), "settings": settings, "custom": describe(others)}


def _env(env: Env) -> dict[str, Any]:
    settings, others = _settings(env)
    spec = {field: describe(value) for field, value in vars(env.spec).items()}
    layout = {"map": env.rows()} if isinstance(env, Gridworld) else {}
    return {"name": name_of(env), "settings": settings, "spec": spec, **layout, "digest": digest(others)}
