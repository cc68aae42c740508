"""The fingerprints of the code that a sweep's agents and worlds bring with them.

Each has two. The `source` is the code with all that it reaches, and outlives changes of JAX, rljax and device. What is
`traced` is the operations that the code comes to, and outlives any rewording. `results.sameness` weighs the two.
"""

import dataclasses
import functools
import hashlib
import operator
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from rljax.engine.fingerprints import libraries
from rljax.engine.fingerprints.data import digest, is_data
from rljax.engine.fingerprints.reach import Reach
from rljax.engine.plan import tracing
from rljax.engine.plan.design import Design
from rljax.protocol import Agent, Env
from rljax.results.versions import versions

_LEAVE_RUNS_ALONE = ("base", "cli", "compiler", "engine", "planning", "plots", "results")
_UNPATCHED: dict[str, list[Any]] = {}
"""All that a module and its classes held when it was last found clean. Looking again would slow a small sweep."""


def sources(design: Design) -> dict[str, Any]:
    """An entry for each piece of code, with the `variants` that have it. Built-in agents and worlds have none."""
    return {"agents": _entries(design.agents), "envs": _entries(design.envs), "patches": _patches()}


def fingerprints(design: Design) -> dict[str, Any]:
    """`sources`, with what each method computes and a hash of the tools that traced it."""
    code = sources(design)
    if not code["agents"] and not code["envs"]:
        return code
    for entry, traced in tracing.traces(design, code["agents"], code["envs"]):
        entry["traced"] = traced
    return code | {"tools": digest([_libraries(), jax.default_backend()])}


def holds_own_code(value: Any) -> bool:
    if is_data(value):
        return False
    reach = Reach()
    reach(value)
    return reach.found_own


def is_built_in(cls: type) -> bool:
    return libraries.package_of(libraries.module_of(cls)) == "rljax"


def _entries(subjects: list[Any]) -> list[dict[str, Any]]:
    classes = {cls: _OfClass(cls) for cls in dict.fromkeys(map(type, subjects))}
    alike: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for variant, subject in enumerate(subjects):
        found = classes[type(subject)]
        held = found.held_by(subject)
        if held or found.is_own:
            alike[type(subject), *((name, id(value)) for name, value in held.items())].append(variant)
    return [
        {"variants": variants, **classes[cls].entry(subjects[variants[0]])} for (cls, *_), variants in alike.items()
    ]


class _OfClass:
    """What all the agents or worlds of one class have in common."""

    def __init__(self, cls: type[Agent | Env]) -> None:
        own = [base for base in cls.__mro__ if not is_built_in(base) and base not in Agent.__mro__]
        self._packages = {libraries.package_of(libraries.module_of(base)) for base in own} - sys.stdlib_module_names
        self._known, self._reach = cls.__mro__, Reach(self._packages, cls.__mro__)
        self._built_in = next(filter(is_built_in, cls.__mro__))
        members = defaultdict(list)
        for base in cls.__mro__:
            for name, member in self._reach.members(base).items():
                members[name].append(member)
        self.is_own = bool(own or members)
        self._source = {name: digest([*map(self._reach, members[name])]) for name in sorted(members)}
        if self.is_own:
            self._source["base class"] = self._built_in.__name__
        fields = [f for f in dataclasses.fields(cls) if f.name not in ("kind", "name")]
        # A built-in's other fields hold only arrays and numbers, and a sweep may have thousands of them.
        static = [f for f in fields if not f.metadata.get("pytree_node", True) and "check" not in f.metadata]
        self._fields = fields if own else static

    def held_by(self, subject: Any) -> dict[str, Any]:
        """Its fields that may hold code, and whatever else was set on the instance."""
        held = {f.name: getattr(subject, f.name) for f in self._fields}
        if self.is_own:
            held |= {name: value for name, value in vars(subject).items() if name not in subject.__dataclass_fields__}
        return {
            name: value
            for name, value in held.items()
            if not (name in subject.__dataclass_fields__ and is_data(value))
            and value is not getattr(self._built_in, name, None)
            and not isinstance(getattr(type(subject), name, None), functools.cached_property)
        }

    def entry(self, subject: Any) -> dict[str, Any]:
        reach = Reach(self._packages, self._known)
        return {
            "source": self._source | {name: digest(reach(value)) for name, value in self.held_by(subject).items()},
            "own": self.is_own or reach.found_own,
            "unseen": sorted(self._reach.unseen | reach.unseen),
        }


def _patches() -> dict[str, str]:
    """The user's functions that stand in for rljax's own. Those of agents and worlds count only where they are used."""
    reach = Reach()
    return {name: digest(reach(member)) for name, member in sorted(_replaced(reach), key=lambda found: found[0])}


def _replaced(reach: Reach) -> Iterator[tuple[str, Any]]:
    for path, module in list(sys.modules.items()):
        if path.startswith("rljax.") and path.split(".")[1] not in _LEAVE_RUNS_ALONE:
            names = vars(module)
            classes = {name: value for name, value in names.items() if _is_plain_class_of(path, value)}
            held = [each for owner in (module, *classes.values()) for pair in vars(owner).items() for each in pair]
            if len(before := _UNPATCHED.get(path, ())) == len(held) and all(map(operator.is_, before, held)):
                continue
            found = [(f"{path}.{name}", value) for name, value in names.items() if reach.is_written(value)]
            for name, cls in classes.items():
                found += [(f"{path}.{name}.{key}", member) for key, member in reach.members(cls).items()]
            if not found:
                _UNPATCHED[path] = held
            yield from found


def _is_plain_class_of(module: str, value: Any) -> bool:
    return isinstance(value, type) and value.__module__ == module and not issubclass(value, (Agent, Env))


@functools.cache
def _libraries() -> list[Any]:
    """rljax goes by its text, since a working copy changes while its version does not."""
    text = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[2].rglob("*.py")))
    return [versions(), hashlib.sha256(text).hexdigest()]
