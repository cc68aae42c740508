"""The JSON description of a sweep."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from rljax.engine.fingerprints.data import describe, digest, is_data
from rljax.engine.plan import own_code
from rljax.engine.plan.design import Design, name_of
from rljax.engine.plan.groups import Group
from rljax.envs.finite.world import FiniteEnv
from rljax.envs.grids.world import Gridworld
from rljax.mdp import MDP
from rljax.protocol import Agent, Env
from rljax.results.findings import MOST_ENVS_APART
from rljax.results.identity import stored_seeds
from rljax.results.versions import versions
from rljax.settings import declared
from rljax.spaces import to_json

# What makes these worlds what they are, beside their settings. Their other fields are names, or follow from these.
_DEFINING: dict[type, tuple[str, ...]] = {
    Gridworld: ("cells", "shape", "moves", "starts", "num_starts", "cliffs_scatter"),
    FiniteEnv: ("tables", "starts", "start_bounds", "reward_noise"),
    MDP: ("next_state", "probability", "reward", "terminated", "start", "legal"),
}


def specification(design: Design) -> dict[str, Any]:
    """All that decides the results. `results.sameness` says whether two are the same sweep."""
    subjects = {"agents": list(map(_agent, design.agents)), "envs": list(map(_env, design.envs))}
    return _plan(design) | subjects | {"code": own_code.fingerprints(design)}


def outline(design: Design) -> dict[str, Any]:
    """The part of the specification that is quick to make, and the code, which may soon be changed."""
    return _plan(design) | {"code": own_code.sources(design)}


def provenance(
    design: Design, groups: list[Group], compile_seconds: float, exact_seconds: float, run_seconds: float
) -> dict[str, Any]:
    """How, where and how fast the results were made."""
    return {
        "twins": design.twins.tolist(),
        "parallel_envs": [agent.parallel_envs or 1 for agent in design.agents],
        "groups": [group.configs.tolist() for group in groups],
        "versions": dict(versions()),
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


def _plan(design: Design) -> dict[str, Any]:
    """An option at a default of its field is left out, as it is from sweeps that were stored before it existed."""
    seeds, options = design.seeds, design.options
    return {
        **{f.name: getattr(options, f.name) for f in dataclasses.fields(options) if not _at_default(options, f)},
        "seeds": stored_seeds(seeds),
        "configurations": design.labels,
        "pairs": design.pairs.tolist(),
        "x64": bool(jax.enable_x64.value),
        "matmul_precision": jax.default_matmul_precision.value,
    }


def _agent(agent: Agent) -> dict[str, Any]:
    return _settings(agent) | {"custom": _inherited(agent)}


def _env(env: Env) -> dict[str, Any]:
    spec = {
        name: to_json(part) if name in ("obs", "action") else describe(part) for name, part in vars(env.spec).items()
    }
    layout = {"map": env.rows()} if isinstance(env, Gridworld) else {}
    return _settings(env) | {"spec": spec, **layout, "digest": digest(_inherited(env))}


def _settings(subject: Any) -> dict[str, Any]:
    """Its settings, the `fields` that a user's class adds, and which of both are `changed` from their defaults."""
    settings, added = declared(subject), _fields(subject.__class__)[1]
    described = {"name": name_of(subject), "settings": {name: _described(getattr(subject, name)) for name in settings}}
    if added:
        values = {f.name: getattr(subject, f.name) for f in added}
        described["fields"] = {
            name: describe(value) if is_data(value) else _numbers_in(value) for name, value in values.items()
        }
    return described | {"changed": [f.name for f in (*settings.values(), *added) if not _at_default(subject, f)]}


def _inherited(subject: Any) -> dict[str, Any]:
    """The other fields of its built-in class, where they are not at that class's defaults."""
    values = ((field, getattr(subject, field.name)) for field in _fields(subject.__class__)[0])
    return {field.name: _described(value) for field, value in values if value is not field.default}


@functools.cache
def _fields(cls: Any) -> tuple[list[Any], list[Any]]:
    """Beside the settings: the fields that count of the nearest built-in class, and those that `cls` adds to it."""
    built_in = next(filter(own_code.is_built_in, cls.__mro__))
    derived = {f.name for base in cls.__mro__ if base in _DEFINING for f in dataclasses.fields(base)}
    derived -= {name for base in cls.__mro__ for name in _DEFINING.get(base, ())}
    skipped = {"name", "kind", *derived, *declared(object.__new__(cls))}
    inherited = [f for f in dataclasses.fields(built_in) if f.name not in (*skipped, "noise_id")]
    known = skipped | built_in.__dataclass_fields__.keys()
    return inherited, [field for field in dataclasses.fields(cls) if field.name not in known]


def _described(value: Any) -> Any:
    if isinstance(value, MDP):
        return {"type": type(value).__name__} | {name: describe(getattr(value, name)) for name in _DEFINING[MDP]}
    return _numbers_in(value) if own_code.holds_own_code(value) else describe(value)


def _numbers_in(value: Any) -> dict[str, Any]:
    """Of a field that holds code. Its arrays are inputs to the traced programs, which therefore do not show them."""
    return {"code with": describe([leaf for leaf in jax.tree.leaves(value) if is_data(leaf) and np.ndim(leaf)])}


def _at_default(subject: Any, field: Any) -> bool:
    value = getattr(subject, field.name)
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return value is default or (is_data(value) and is_data(default) and describe(value) == describe(default))
