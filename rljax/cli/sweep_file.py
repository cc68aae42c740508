"""A sweep as a TOML file, and search ranges as text."""

import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_type_hints

from rljax.base.errors import UsageError, unknown
from rljax.cli.arguments import DEFAULT_STEPS, assignments, value_of

_IN_FILES: dict[str, Any] = {
    **dict.fromkeys(("env", "agent"), str | list),
    **dict.fromkeys(("start", "goal"), str | list | int),
    **dict.fromkeys(("set", "search"), dict),
    "seeds": int | list,
    "legend": str | dict,
    "configs": list,
    "max_memory": int | str,
}
"""What a file may have for these options. For the others, it follows from the command's own types."""
_BY_TYPE: dict[Any, Any] = {int | None: int | float, float | None: int | float, bool | None: bool}


def merged(command: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A command's options: those of its `file`, under those that were given. The file may have only these."""
    file, tables = arguments["file"], {"set": arguments["set_"], "search": arguments["search"]}
    types, names = get_type_hints(command), (arguments.keys() | tables.keys()) - {"file", "set_", "quiet"}
    known = {name: _IN_FILES.get(name) or _BY_TYPE.get(types[name], str) for name in sorted(names)}
    given = {name: arguments[name] for name in known if name not in tables and arguments[name] is not None}
    options = {} if file is None else _read(file, known)
    if given.keys() & {"steps", "episodes"}:
        options = {name: value for name, value in options.items() if name not in ("steps", "episodes")}
    options |= given | {name: options.get(name, {}) | assignments(texts, f"--{name}") for name, texts in tables.items()}
    for name in ("env", "agent"):
        if not options.get(name):
            raise UsageError(f"no --{name} is given; see `rljax list` for the names")
    return options if "episodes" in options else {"steps": DEFAULT_STEPS} | options


def _read(path: Path, known: Mapping[str, Any]) -> dict[str, Any]:
    """The command's options, by name. Paths in the file are relative to it."""
    try:
        written = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    options = {key.replace("-", "_"): value for key, value in written.items()}
    for key, value in options.items():
        if key not in known:
            raise unknown(f"key in {path}:", key, known)
        if not isinstance(value, known[key]):
            raise UsageError(f"{key} in {path} must be {getattr(known[key], '__name__', known[key])}, not {value!r}")
    for key in options.keys() & {"env", "agent"}:
        options[key] = [_beside(path.parent, str(name)) for name in _listed(options[key])]
    for key in options.keys() & {"set", "search"}:
        options[key] = {name: _listed(values) for name, values in _flat(options[key]).items()}
    if "configs" in options:
        options["configs"] = [_flat(config) if isinstance(config, dict) else config for config in options["configs"]]
    if "out" in options:
        options["out"] = path.parent / options["out"]
    return options


def searched(axes: dict[str, list[Any]], samples: int = 32, method: str = "sobol", search_seed: int = 0) -> list[Any]:
    """Configurations drawn from `space_of(axes)`."""
    from rljax import search

    methods = {"sobol": search.sobol, "random": search.random}
    if method not in methods:
        raise unknown("search method", method, methods)
    return methods[method](space_of(axes), samples, search_seed)


def space_of(axes: dict[str, list[Any]]) -> dict[str, Any]:
    """Each axis is a list of choices, or one range such as "log:0.001:1"."""
    from rljax import search

    space: dict[str, Any] = dict(axes)
    for name, values in axes.items():
        if len(values) == 1:
            scale, *ends = str(values[0]).split(":")
            if scale not in ("linear", "log", "linear-int", "log-int") or len(ends) != 2:
                raise UsageError(f"cannot read the range of {name}; write linear:LOW:HIGH, log:LOW:HIGH or log-int:1:9")
            space[name] = search.Range(value_of(ends[0]), value_of(ends[1]), "log" in scale, "int" in scale)
    return space


def _beside(folder: Path, name: str) -> str:
    """`name`, or the path in `folder` that it stands for: a map's, or that of file.py:Name or FOLDER:RUN."""
    from rljax import agents, envs

    if name in envs.BUILT_IN or name in agents.BUILT_IN or name.partition(":")[0] in envs.LIBRARIES:
        return name
    if "@" in name and not os.path.exists(folder / name.rpartition(":")[0]) and not os.path.exists(folder / name):
        return "@".join(_beside(folder, part) for part in name.split("@"))
    path, (place, _, part) = os.path.join(folder, name), name.rpartition(":")
    is_path = place and (place.lower().endswith(".py") or part.isdecimal()) and (folder / place).exists()
    return path if is_path or os.path.exists(path) else name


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
