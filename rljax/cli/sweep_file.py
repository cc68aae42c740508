"""A sweep as a TOML file, and search ranges as text."""

import tomllib
from pathlib import Path
from typing import Any

from rljax.base.errors import UsageError, unknown
from rljax.cli.arguments import value_of

_KINDS: dict[str, Any] = {
    **dict.fromkeys(("env", "agent"), str | list),
    **dict.fromkeys(("steps", "episodes", "points", "mazes", "samples", "search_seed", "eval_episodes"), int | float),
    **dict.fromkeys(("exact", "regret_curve", "eval_curve", "keep_agents"), bool),
    **dict.fromkeys(("out", "method", "metric"), str),
    **dict.fromkeys(("start", "goal"), str | list | int),
    **dict.fromkeys(("set", "search"), dict),
    "seeds": int | list,
    "legend": str | dict,
    "configs": list,
    "checkpoint_every": int | float,
    "max_memory": int | str,
}


def read_sweep_file(path: Path) -> dict[str, Any]:
    """The command's options, by name. Paths in the file are relative to it."""
    try:
        written = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    options = {key.replace("-", "_"): value for key, value in written.items()}
    for key, value in options.items():
        if key not in _KINDS:
            raise unknown(f"key in {path}:", key, _KINDS)
        if not isinstance(value, _KINDS[key]):
            raise UsageError(f"{key} in {path} must be {getattr(_KINDS[key], '__name__', _KINDS[key])}, not {value!r}")
    for key in options.keys() & {"env", "agent"}:
        options[key] = [str(name) for name in _listed(options[key])]
    for key in options.keys() & {"set", "search"}:
        options[key] = {name: _listed(values) for name, values in _flat(options[key]).items()}
    if "configs" in options:
        options["configs"] = [_flat(config) if isinstance(config, dict) else config for config in options["configs"]]
    if "out" in options:
        options["out"] = path.parent / options["out"]
    return options


def searched(axes: dict[str, list[Any]], samples: int = 32, method: str = "sobol", search_seed: int = 0) -> list[Any]:
    """Configurations drawn from axes that are each a list of choices, or one range such as "log:0.001:1"."""
    from rljax import search

    methods = {"sobol": search.sobol, "random": search.random}
    if method not in methods:
        raise unknown("search method", method, methods)
    space: dict[str, Any] = dict(axes)
    for name, values in axes.items():
        if len(values) == 1:
            scale, *ends = str(values[0]).split(":")
            if scale not in ("linear", "log", "linear-int", "log-int") or len(ends) != 2:
                raise UsageError(f"cannot read the range of {name}; write linear:LOW:HIGH, log:LOW:HIGH or log-int:1:9")
            space[name] = search.Range(value_of(ends[0]), value_of(ends[1]), "log" in scale, "int" in scale)
    return methods[method](space, samples, search_seed)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _flat(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads env.slip as a table within a table, and has no word for none."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = [_none(item) for item in value] if isinstance(value, list) else _none(value)
    return flat


def _none(value: Any) -> Any:
    return None if value == "none" else value
