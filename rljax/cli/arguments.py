"""Options that several commands share, and the reading of their text."""

import itertools
import os
from typing import Annotated, Any

import typer

from rljax.errors import UsageError

Legend = Annotated[str | None, typer.Option(help='What the symbols of a map mean, as "1=wall,0=floor,F=goal".')]
Start = Annotated[str | None, typer.Option(metavar="ROW,COL", help="The start of a map, counted from 0.")]
Goal = Annotated[str | None, typer.Option(metavar="ROW,COL", help="The goal of a map, counted from 0.")]
Metric = Annotated[
    str | None,
    typer.Option(
        help="What ranks: a column, a curve or area:CURVE. Put min: or max: in front to choose the direction."
    ),
]
ENV_HELP = "A name from `rljax list`, a map file, a folder of maps, gymnasium:ID or gymnax:ID."
_WORDS = {"true": True, "false": False, "none": None}


def value_of(text: str) -> Any:
    """A number, true, false or none, or else the text."""
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            pass
    return _WORDS.get(text.strip().lower(), text.strip())


def assignments(texts: list[str] | None, option: str = "--set") -> dict[str, list[Any]]:
    """The values of each setting in options such as step_size=0.1,0.5."""
    found: dict[str, list[Any]] = {}
    for text in texts or []:
        name, _, values = (part.strip() for part in text.partition("="))
        if not name or not all(value.strip() for value in values.split(",")):
            raise UsageError(f"cannot read {option} {text!r}; write it as NAME=VALUE or NAME=VALUE,VALUE")
        if name in found:
            raise UsageError(f"{name} is given twice; list its values once, with commas between them")
        found[name] = [value_of(value) for value in values.split(",")]
    return found


def environments(
    names: list[str], settings: dict[str, list[Any]], mazes: int | None, legend: Any, start: Any, goal: Any
) -> list[Any]:
    """The environments that `--env` names. Options that shape one, such as env.size, are taken out of `settings`."""
    from rljax import envs

    given = {"legend": legend, "start": _position("--start", start), "goal": _position("--goal", goal)}
    map_options = {name: value for name, value in given.items() if value is not None}
    paths = [name for name in names if name not in envs.BUILT_IN and not name.startswith(("gymnasium:", "gymnax:"))]
    if map_options and not paths:
        raise UsageError(f"--{next(iter(map_options))} is for map files, and no --env names one")
    if mazes is not None and "random-maze" not in names:
        raise UsageError("--mazes goes with --env random-maze")
    shaping = {key for name in names for key in envs.layout_options(name) if f"env.{key}" in settings}
    shapes = {key: settings.pop(f"env.{key}") for key in sorted(shaping)}
    worlds: list[Any] = []
    for name in names:
        axes = {key: values for key, values in shapes.items() if key in envs.layout_options(name)}
        for values in itertools.product(*axes.values()):
            options = dict(zip(axes, values, strict=True))
            if name in paths:
                made = envs.load_maps(name, **map_options) if os.path.isdir(name) else [envs.make(name, **map_options)]
            else:
                many = name == "random-maze" and mazes is not None
                made = envs.random_mazes(mazes or 0, **options) if many else [envs.make(name, **options)]
            varied = ", ".join(f"{key}={value}" for key, value in options.items() if len(axes[key]) > 1)
            worlds += [world.replace(name=f"{name}({varied})") for world in made] if varied else made
    return worlds


def use_compilation_cache() -> None:
    """Keep compiled programs between commands, in JAX's own directory if the user has set one."""
    import jax
    import platformdirs

    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("rljax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _position(option: str, given: Any) -> tuple[int, int] | None:
    if given is None:
        return None
    parts = [value_of(part) for part in given.split(",")] if isinstance(given, str) else given
    if not isinstance(parts, list) or [type(part) for part in parts] != [int, int]:
        raise UsageError(f"cannot read {option} {given!r}; write it as ROW,COL, such as 0,3")
    return parts[0], parts[1]
