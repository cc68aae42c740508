"""Which runs a sweep has: every environment x agent x row of settings x seed, checked before anything is compiled."""

import dataclasses
import itertools
import math
import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rljax import agents, envs
from rljax.base.errors import UsageError, unknown
from rljax.protocol import Agent, Env
from rljax.results.metrics import COLUMNS
from rljax.results.trained import TrainedAgent
from rljax.run.budget import Budget, make_budget
from rljax.run.whole import check_pair
from rljax.settings import checked, code_fields, configure, count, declared, shown

MAX_CONFIGURATIONS = 2**21
MAX_SEEDS = 2**27
ENV_PREFIX = "env."
_COLUMN_NAMES = {"env", "agent", "seed", "runs", "metric", "mean", "median", "iqm", "optimal", *COLUMNS}


@dataclass(frozen=True)
class Options:
    """What every run does beside learning."""

    steps: int | None
    episodes: int | None
    points: int | None
    exact: bool
    regret_curve: bool
    eval_episodes: int | None
    keep_agents: bool
    eval_curve: bool = False
    keep_state: bool = False
    online_regret: bool = False

    def __post_init__(self) -> None:
        for option in dataclasses.fields(self):
            value, most = getattr(self, option.name), 100_000 if option.name == "eval_episodes" else 2**53
            if option.type is bool:
                object.__setattr__(self, option.name, bool(value))
            elif value is not None:
                object.__setattr__(self, option.name, checked(option.name, value, count(high=most)))
        if self.keep_state and self.episodes is not None:
            raise UsageError("only a budget of steps can be carried on; give steps, or leave out keep_state")


@dataclass(frozen=True)
class Design:
    """Run `i` is configuration `i // len(seeds)` with seed `seeds[i % len(seeds)]`."""

    envs: list[Env]
    """Each environment with each choice of its settings. Likewise `agents`."""
    agents: list[Agent]
    pairs: np.ndarray
    """`[configurations, 2]` positions in `envs` and `agents`."""
    labels: dict[str, list[Any]]
    """For each configuration: "env", "agent", and each varied setting, or None where it does not apply."""
    seeds: np.ndarray
    options: Options
    twins: np.ndarray
    """For each of `envs`, how many earlier worlds have its `noise_id`. It keeps their random numbers apart."""
    pads_as_before: bool = False
    """As formats 1 and 2 did: for users' own agents too, and to round sizes."""
    occasion: object = dataclasses.field(default_factory=object)
    """A user's code is traced afresh for each design, since it may read a global that has changed."""

    @property
    def num_runs(self) -> int:
        return len(self.pairs) * len(self.seeds)

    def budget(self, env: Env, agent: Agent) -> Budget:
        """The budget of some runs. All runs' curves get the same number of points."""
        widest = max(agent.parallel_envs or 1 for agent in self.agents)
        return make_budget(env, agent, self.options.steps, self.options.episodes, self.options.points, widest)


def make_design(
    env: Any, agent: Any, vary: Mapping[str, Any] | None, configs: Any, seeds: Any, options: Options
) -> Design:
    """Expand and check what the user gave to `sweep`."""
    worlds, learners = _listed(env, Env, envs.make, "environment"), listed_agents(agent)
    rows, seeds = _setting_rows(vary or {}, configs, len(worlds) * len(learners)), _seeds(seeds)
    names = list(dict.fromkeys(name for row in rows for name in row))
    known = {ENV_PREFIX + name for world in worlds for name in declared(world)}
    known |= {name for learner in learners for name in _settings(learner)}
    for name in names:
        if name in _COLUMN_NAMES and name in known:
            raise UsageError(f"a setting named {name!r} cannot be varied, as the results have such a column; rename it")
        if name not in known and name.removeprefix(ENV_PREFIX) in {
            o for w in worlds for o in envs.layout_options(w.name)
        }:
            raise UsageError(f"{name} shapes the world; make a world for each value with envs.make, and list them")
        if name not in known:
            raise unknown("setting", name, known)
    env_variants, env_choices = _variants(worlds, rows, ENV_PREFIX)
    agent_variants, agent_choices = _variants(learners, rows, "")
    env_labels, agent_labels = _labels(worlds, by_settings=False), agent_labels_of(learners)
    chosen = {
        pair: (env_label, agent_label)
        for env_label, env_choice in zip(env_labels, env_choices, strict=True)
        for agent_label, agent_choice in zip(agent_labels, agent_choices, strict=True)
        for pair in zip(env_choice, agent_choice, strict=True)
    }
    labels: dict[str, list[Any]] = {"env": [e for e, _ in chosen.values()], "agent": [a for _, a in chosen.values()]}
    for name in names:
        side, variants = (0, env_variants) if name.startswith(ENV_PREFIX) else (1, agent_variants)
        field = name.removeprefix(ENV_PREFIX)
        values = [shown(v, field) if field in _settings(v) else None for v in variants]
        if any(field in code_fields(v) for v in variants):
            values = _code_labels([getattr(v, field, None) for v in variants], values, (vary or {}).get(name))
        labels[name] = [values[pair[side]] for pair in chosen]
    for e, a in chosen:
        check_pair(env_variants[e], agent_variants[a])
    twins = np.zeros(len(env_variants), np.uint32)
    namesakes: dict[int, Iterator[int]] = defaultdict(itertools.count)
    for world, choice in zip(worlds, env_choices, strict=True):
        twins[choice] = next(namesakes[int(world.noise_id)])
    return Design(env_variants, agent_variants, np.array(list(chosen)), labels, seeds, options, twins)


def listed_agents(given: Any) -> list[Agent]:
    return _listed(given, Agent, agents.make, "agent")


def _settings(subject: Any) -> dict[str, Any]:
    return declared(subject) | code_fields(subject)


def _code_labels(pieces: list[Any], labels: list[Any], given: Any) -> list[Any]:
    """The names that the user gave, as the keys of a dict; or else their own, numbered where those are alike."""
    names = {id(piece): str(name) for name, piece in given.items()} if isinstance(given, Mapping) else {}
    alike: dict[Any, dict[int, None]] = defaultdict(dict)
    for piece, label in zip(pieces, labels, strict=True):
        alike[label][id(piece)] = None
    own = {key: f"{label}#{n}" if len(ids) > 1 else label for label, ids in alike.items() for n, key in enumerate(ids)}
    return [(own | names)[id(piece)] for piece in pieces]


def _listed(given: Any, kind: type, make: Any, noun: str) -> list[Any]:
    single = isinstance(given, str | os.PathLike) or not isinstance(given, Iterable)
    items = [make(item) if isinstance(item, str | os.PathLike) else item for item in ([given] if single else given)]
    items = [item.as_start() if isinstance(item, TrainedAgent) else item for item in items]
    if not items:
        raise UsageError(f"the sweep has no {noun}; give at least one")
    for item in items:
        if not isinstance(item, kind):
            found = f"the class {item.__name__}" if isinstance(item, type) else f"a {type(item).__name__}"
            raise UsageError(f"an {noun} must be a name or an instance of rljax.{kind.__name__}, not {found}")
    return items


def _setting_rows(vary: Mapping[str, Any], configs: Any, repeats: int) -> list[dict[str, Any]]:
    configs = [{}] if configs is None else list(configs)
    if not configs or not all(isinstance(config, Mapping) for config in [*configs, vary]):
        raise UsageError("vary must be a dict of lists of values, and configs a list of one or more dicts of settings")
    axes = {
        name: list(v.values() if isinstance(v, Mapping) else v if _is_several(v) else [v]) for name, v in vary.items()
    }
    for name, values in axes.items():
        if not values:
            raise UsageError(f"{name} has no values; give at least one")
        if name == "hidden" and all(isinstance(v, int) for v in values) and len(set(values)) < len(values):
            layers = "x".join(map(str, values))
            raise UsageError(f"commas separate the networks to try; for one network with these layers, write {layers}")
        if any(name in config for config in configs):
            raise UsageError(f"{name} is both varied and given in a configuration; keep one of the two")
    number = repeats * len(configs) * math.prod(map(len, axes.values()))
    if number > MAX_CONFIGURATIONS:
        raise UsageError(f"{number:,} configurations pass the limit of {MAX_CONFIGURATIONS:,}; search among them")
    grid = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return [{**config, **point} for config in configs for point in grid]


def _is_several(given: Any) -> bool:
    return (
        isinstance(given, Iterable)
        and not isinstance(given, str)
        and not hasattr(given, "_fields")
        and getattr(given, "ndim", 1) > 0
    )


def _seeds(seeds: Any) -> np.ndarray:
    if not _is_several(seeds):
        return np.arange(checked("seeds", seeds, count(1, MAX_SEEDS)), dtype=np.int32)
    chosen = np.array([checked("a seed", seed, count()) for seed in seeds], np.int32)
    if not 0 < len(chosen) == len(np.unique(chosen)):
        raise UsageError("seeds must be a number, or a list of different seeds")
    return chosen


def _variants(subjects: Sequence[Any], rows: list[dict[str, Any]], prefix: str) -> tuple[list[Any], list[list[int]]]:
    """Each subject under each distinct choice of the settings that it has, and for each subject, each row's choice."""
    variants: list[Any] = []
    choices = []
    for subject in subjects:
        fields = _settings(subject)
        found: dict[tuple[Any, ...], int] = {}
        choice = []
        for row in rows:
            changes = {field: row[prefix + field] for field in fields if prefix + field in row}
            variant = configure(subject, changes, prefix)
            choice.append(found.setdefault(tuple(getattr(variant, field) for field in fields), len(variants)))
            if choice[-1] == len(variants):
                variants.append(variant)
        choices.append(choice)
    return variants, choices


def agent_labels_of(learners: Sequence[Agent]) -> list[str]:
    return _labels(learners, by_settings=True)


def _labels(subjects: Sequence[Any], by_settings: bool) -> list[str]:
    """Names, made unique by the settings in which namesakes differ, or else by a number."""
    names = [name_of(each) + "+head-start" * (getattr(each, "head_start", None) is not None) for each in subjects]
    if by_settings:
        seen: dict[tuple[str, str], set[Any]] = defaultdict(set)
        for subject, name in zip(subjects, names, strict=True):
            for field in _settings(subject):
                seen[name, field].add(value if isinstance(value := getattr(subject, field), Hashable) else str(value))
        differing = [
            [f for f in _settings(subject) if len(seen[name, f]) > 1]
            for subject, name in zip(subjects, names, strict=True)
        ]
        names = [name + _settings_shown(*rest) for name, *rest in zip(names, subjects, differing, strict=True)]
    repeats, numbers = Counter(names), {name: itertools.count() for name in names}
    return [name if repeats[name] == 1 else f"{name}#{next(numbers[name])}" for name in names]


def name_of(subject: Env | Agent) -> str:
    """A subclass of a built-in agent does not pass for it."""
    name = subject.name if isinstance(subject, Env) else vars(type(subject)).get("name")
    return name or type(subject).__name__


def _settings_shown(subject: Any, fields: list[str]) -> str:
    return f"({', '.join(f'{field}={shown(subject, field)}' for field in fields)})" if fields else ""
