"""`rljax.join`: the runs of several sweeps as one result."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rljax.base.errors import UsageError
from rljax.engine.plan.design import ENV_PREFIX
from rljax.engine.plan.groups import Members
from rljax.engine.result import Result
from rljax.engine.storage.earlier import Earlier, added_arrays
from rljax.engine.storage.outputs import Outputs
from rljax.results.findings import MOST_ENVS_APART
from rljax.results.folder import Folder, is_older
from rljax.results.identity import identities, stored_seeds
from rljax.results.sameness import differing_option
from rljax.settings import shown_value

_SIDES = {"envs": "env", "agents": "agent"}
_PARTS = ("seeds", "configurations", "pairs")


def join(*sweeps: Result | str | os.PathLike[str]) -> Result:
    """One result from several results or folders, as from a sweep of all their configurations with all their seeds.

    They need the same budget and options, and every configuration needs every seed. A repeated run counts once.
    """
    results = [each if isinstance(each, Result) else _opened(each) for each in sweeps]
    _check(results)
    specification, record = dict(results[0].record["specification"]), dict(results[0].record)
    envs, agents = (_Variants(results, side) for side in _SIDES)
    numbers: dict[tuple[int, int], int] = {}
    configs = [
        [
            numbers.setdefault((of_envs[e], of_agents[a]), len(numbers))
            for e, a in result.record["specification"]["pairs"]
        ]
        for result, of_envs, of_agents in zip(results, envs.numbers, agents.numbers, strict=True)
    ]
    pairs, seeds = np.array(list(numbers)), pd.unique(np.concatenate([result.seeds for result in results]))
    labels = _labels(envs, agents, pairs, [name for result in results for name in result.configs])
    code = specification["code"] | {"envs": envs.code, "agents": agents.code}
    specification |= {"seeds": stored_seeds(seeds), "configurations": labels, "pairs": pairs.tolist(), "code": code}
    groups = _groups(results, configs, seeds)
    record = {key: record[key] for key in ("versions", "devices", "metric") if key in record} | {
        "specification": specification | {"envs": envs.described, "agents": agents.described},
        "twins": envs.gathered("twins"),
        "parallel_envs": agents.gathered("parallel_envs"),
        "groups": [group.configs.tolist() for group in groups],
        **{f"{name}_seconds": sum(result.timings[name] for result in results) for name in results[0].timings},
    }
    arrays = _arrays(results, configs, groups, labels) | _moves(results, configs, labels["env"])
    return Result(record, arrays)


def _opened(path: Any) -> Result:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"join takes results or their folders, one after another, not a {type(path).__name__}")
    record, arrays = Folder(path).read()
    if "race" in record["specification"]:
        raise UsageError(f"{path} holds a race; its winner's sweep is in the folder confirmation there")
    return Result(record, arrays)


def _check(results: Sequence[Result]) -> None:
    if not results:
        raise UsageError("give at least one result to join")
    for number, result in enumerate(results, 1):
        if is_older(result.record):
            raise UsageError(f"sweep {number} was begun by rljax 0.2.0 or earlier, and has no score; sweep it again")
        if found := differing_option(results[0].record["specification"], result.record["specification"], _PARTS):
            raise UsageError(f"sweep {number} cannot be joined to the first: {found}")
        if len(result.curve_x) != len(results[0].curve_x):
            raise UsageError(f"the curves of sweep {number} have other windows than those of the first")


class _Variants:
    """The distinct worlds or agents of several results."""

    def __init__(self, results: Sequence[Result], side: str) -> None:
        self.described: list[Any] = []
        self.code: list[Any] = []
        self.numbers: list[list[int]] = []
        """For each result, the place here of each of its own."""
        self._origins: list[tuple[Result, int]] = []
        known: dict[Any, int] = {}
        for result in results:
            stored, seen = result.record["specification"], Counter[Any]()
            entries = {variant: entry for entry in stored["code"][side] for variant in entry["variants"]}
            self.numbers.append([])
            for variant, identity in enumerate(identities(stored, side, result.record["twins"] * (side == "envs"))):
                seen[identity] += 1
                self.numbers[-1].append(number := known.setdefault((identity, seen[identity]), len(known)))
                if number == len(self.described):
                    self.described.append(stored[side][variant])
                    self._origins.append((result, variant))
                    if variant in entries:  # what was traced holds only for the sweep that it was traced in
                        entry = {key: part for key, part in entries[variant].items() if key != "traced"}
                        self.code.append(entry | {"variants": [number]})
        self._side, self._labels = side, {id(result): self._labels_by_variant(result, side) for result in results}

    def gathered(self, key: str) -> list[Any]:
        return [result.record[key][variant] for result, variant in self._origins]

    def label(self, number: int, column: str) -> Any:
        """As its own sweep had it; or else from its settings."""
        result, variant = self._origins[number]
        own, settings = self._labels[id(result)][variant], self.described[number]["settings"]
        name = column.removeprefix(ENV_PREFIX)
        return own[column] if column in own else shown_value(name, settings.get(name))

    def differing(self) -> list[str]:
        """The columns for the settings in which namesakes of different sweeps differ."""
        values: dict[tuple[str, str], set[str]] = defaultdict(set)
        for number, described in enumerate(self.described):
            for name, value in described["settings"].items():
                values[self.label(number, _SIDES[self._side]), name].add(str(value))
        return [ENV_PREFIX * (self._side == "envs") + name for (_, name), found in values.items() if len(found) > 1]

    @staticmethod
    def _labels_by_variant(result: Result, side: str) -> dict[int, dict[str, Any]]:
        stored = result.record["specification"]
        rows = (
            dict(zip(stored["configurations"], row, strict=True))
            for row in zip(*stored["configurations"].values(), strict=True)
        )
        return {pair[side == "agents"]: row for pair, row in zip(stored["pairs"], rows, strict=True)}


def _labels(envs: _Variants, agents: _Variants, pairs: np.ndarray, columns: list[str]) -> dict[str, list[Any]]:
    """Namesakes that no setting tells apart get a number."""
    columns, labels = list(dict.fromkeys([*columns, *envs.differing(), *agents.differing()])), dict[str, list[Any]]()
    for variants, kind, chosen in zip((envs, agents), _SIDES.values(), pairs.T, strict=True):
        own = [name for name in columns if (name == "env" or name.startswith(ENV_PREFIX)) == (kind == "env")]
        rows = [[variants.label(number, name) for name in own] for number in range(len(variants.described))]
        repeats, seen = Counter(map(str, rows)), Counter[str]()
        for row in rows:
            seen[text := str(row)] += 1
            row[0] += f"#{seen[text] - 1}" * (repeats[text] > 1)
        labels |= {name: [rows[number][place] for number in chosen] for place, name in enumerate(own)}
    return {name: labels[name] for name in columns}


def _groups(results: Sequence[Result], configs: list[list[int]], seeds: np.ndarray) -> list[Members]:
    """Each configuration stays with those beside which it first stood."""
    placed: set[int] = set()
    groups: list[Members] = []
    for result, numbers in zip(results, configs, strict=True):
        for members in result.record["groups"]:
            if new := [numbers[config] for config in members if numbers[config] not in placed]:
                groups.append(Members(len(groups), np.array(new), seeds))
                placed.update(new)
    return groups


def _arrays(
    results: Sequence[Result], configs: list[list[int]], groups: list[Members], labels: Mapping[str, list[Any]]
) -> dict[str, np.ndarray]:
    outputs, added, seeds, total = Outputs(groups), dict[str, pd.Series](), groups[0].seeds, len(labels["env"])
    for result, numbers in reversed(list(zip(results, configs, strict=True))):
        earlier = Earlier(result.record, result.arrays(), pd.Index(numbers).get_indexer(np.arange(total)))
        for piece in (piece for group in groups for piece in earlier.outputs(group)):
            outputs.add(piece)
        for name, column in earlier.added(total, seeds).items():
            added[name] = column.combine_first(added[name]) if name in added else column
    for group, finished in zip(groups, outputs.finished, strict=True):
        if not finished.all():
            config, seed = divmod(group.run_numbers(np.flatnonzero(~finished))[0], len(seeds))
            which = ", ".join(
                f"{name}={values[config]}" for name, values in labels.items() if values[config] is not None
            )
            raise UsageError(f"none of these sweeps ran {which} with seed {seeds[seed]}; grow one of them to have it")
    return outputs.arrays | added_arrays(added, total * len(seeds))


def _moves(results: Sequence[Result], configs: list[list[int]], worlds: list[str]) -> dict[str, np.ndarray]:
    """See `Findings.moves`."""
    places, moves = {world: place for place, world in enumerate(dict.fromkeys(worlds))}, dict[int, np.ndarray]()
    for result, numbers in zip(results, configs, strict=True):
        firsts = result.configs["env"].drop_duplicates().index
        moves |= {places[worlds[numbers[firsts[int(place)]]]]: table for place, table in result.moves.items()}
    return {f"moves.{place}": table for place, table in moves.items() if place < MOST_ENVS_APART}
