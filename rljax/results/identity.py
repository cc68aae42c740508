"""Which agents and worlds of one stored sweep are those of another."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Json = Mapping[str, Any]


class Identity(NamedTuple):
    settings: str
    """Its name, its tables and the settings that are not at their defaults."""
    source: str
    """The fingerprint of any code of the user's."""
    twin: int
    """Of a world. It is part of its runs' keys."""


def identities(specification: Json, side: str, twins: Sequence[int] = ()) -> list[Identity]:
    """For each of the "agents" or the "envs"."""
    sources = {variant: entry["source"] for entry in specification["code"][side] for variant in entry["variants"]}
    return [
        Identity(_text(_defining(described)), _text(sources.get(variant)), int(twins[variant]) if len(twins) else 0)
        for variant, described in enumerate(specification[side])
    ]


def seeds_of(specification: Json) -> np.ndarray:
    seeds = specification["seeds"]
    return np.arange(seeds) if isinstance(seeds, int) else np.array(seeds)


def stored_seeds(seeds: np.ndarray) -> int | list[int]:
    """The inverse of `seeds_of`."""
    return len(seeds) if np.array_equal(seeds, np.arange(len(seeds))) else seeds.tolist()


def _defining(described: Json) -> list[Any]:
    values = described["settings"] | described.get("fields", {})
    changed = {name: values[name] for name in described["changed"]}
    return [changed, *(described.get(part) for part in ("name", "custom", "digest", "map"))]


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
