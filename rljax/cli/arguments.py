"""Options that several commands share, and the reading of their text."""

import functools
import itertools
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rljax.base.errors import UsageError
from rljax.cli import classes

Legend = Annotated[str | None, Option(help='What the symbols of a map mean, as "1=wall,0=floor,F=goal".')]
Start = Annotated[
    str | None, Option(metavar="ROW,COL|STATE", help="The start of a map, counted from 0, or a table's state.")
]
Goal = Annotated[str | None, Option(metavar="ROW,COL", help="The goal of a map, counted from 0.")]
Metric = Annotated[
    str | None,
    Option(help="What ranks: a column, a curve or area:CURVE. Put min: or max: in front to choose the direction."),
]
ENV_HELP = (
    "A name from `rljax list`, a map file, a transition table as CSV, a folder of them, LIBRARY:ID, or file.py:Name."
)
AGENT_HELP = "A name from `rljax list`, file.py:Name, package.module:Name, or FOLDER:RUN to start from a trained one."
DEFAULT_STEPS = 50_000
File = Annotated[Path | None, Argument(help="A TOML file of these options; those given here override it.")]
Envs = Annotated[list[str] | None, Option(help=ENV_HELP + " Repeatable.")]
Agents = Annotated[list[str] | None, Option(help=AGENT_HELP + " Repeatable.")]
Set = Annotated[list[str] | None, Option("--set", metavar="NAME=A,B", help="Values to cross. Repeatable.")]
Search = Annotated[list[str] | None, Option(metavar="NAME=log:LOW:HIGH", help="A range or choices to draw from.")]
SearchSeed = Annotated[int | None, Option(help="The seed of the search's draws. [default: 0]")]
Steps = Annotated[int | None, Option(help=f"Steps of each run. [default: {DEFAULT_STEPS}]")]
Episodes = Annotated[int | None, Option(help="Episodes of each run, in place of steps.")]
Out = Annotated[Path | None, Option(help="A folder for checkpoints and results. The same command resumes.")]
Mazes = Annotated[int | None, Option(help="How many mazes --env random-maze stands for.")]
Bandits = Annotated[int | None, Option(help="How many testbeds --env bandit stands for.")]
Exact = Annotated[bool | None, Option(help="Score runs in finite MDPs exactly. [default: exact]")]
EvalEpisodes = Annotated[int | None, Option(help="Episodes behind greedy_return. [default: 16, or 0 if finite]")]
CheckpointEvery = Annotated[float | None, Option(metavar="SECONDS", help="With --out. [default: 60]")]
MaxMemory = Annotated[str | None, Option(metavar="SIZE", help="What runs in progress may take, as 2GiB.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]
Top = Annotated[int, Option(min=1, help="Rows of the table.")]
_CACHE_FAULT = re.compile(r"Error (reading|writing) persistent compilation cache entry for '([\w.-]*)")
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


def worlds_of(options: dict[str, Any], show: bool) -> list[Any]:
    """`environments`, by the options of a sweep, out of which those that it needs are taken."""
    from rljax.base.progress import Phase

    placing = {name: options.pop(name, None) for name in ("legend", "start", "goal", "mazes", "bandits")}
    with Phase("making the worlds", show=show):
        return environments(options.pop("env"), options["set"], **placing)


def environments(
    names: list[str],
    settings: dict[str, list[Any]],
    legend: Any = None,
    start: Any = None,
    goal: Any = None,
    mazes: int | None = None,
    bandits: int | None = None,
) -> list[Any]:
    """The environments that `--env` names. Options that shape one, such as env.size, are taken out of `settings`."""
    from rljax import Env, envs

    given = {"legend": legend, "start": _position(start), "goal": _position(goal)}
    map_options = {name: value for name, value in given.items() if value is not None}
    paths = [name for name in names if name not in envs.BUILT_IN and name.partition(":")[0] not in envs.LIBRARIES]
    paths = [name for name in paths if not classes.names_code(name)]
    if map_options and not paths:
        option = next(iter(map_options))
        use = "map files (as ROW,COL) and tables (as a state)" if option == "start" else "map files"
        raise UsageError(f"--{option} is for {use}, and no --env names one")
    several: dict[str, Any] = {}
    for option, name, number, make in (
        ("mazes", "random-maze", mazes, envs.random_mazes),
        ("bandits", "bandit", bandits, envs.random_bandits),
    ):
        if number is not None and name not in names:
            raise UsageError(f"--{option} goes with --env {name}")
        several |= {} if number is None else {name: functools.partial(make, number)}
    shaping = {key for name in names for key in envs.layout_options(name) if f"env.{key}" in settings}
    shapes = {key: settings.pop(f"env.{key}") for key in sorted(shaping)}
    worlds: list[Any] = []
    made: list[Any]
    for name in names:
        axes = {key: values for key, values in shapes.items() if key in envs.layout_options(name)}
        for values in itertools.product(*axes.values()):
            options = dict(zip(axes, values, strict=True))
            if name in paths:
                made = envs.load_maps(name, **map_options) if os.path.isdir(name) else [envs.make(name, **map_options)]
            elif classes.names_code(name):
                made = [classes.instance(name, Env)]
            else:
                made = several[name](**options) if name in several else [envs.make(name, **options)]
            varied = ", ".join(f"{key}={value}" for key, value in options.items() if len(axes[key]) > 1)
            worlds += [world.replace(name=f"{name}({varied})") for world in made] if varied else made
    return worlds


def use_compilation_cache() -> None:
    """Keep compiled programs between commands, in JAX's own directory if the user has set one.

    A cache that cannot be read or written only costs time.
    """
    import jax
    import platformdirs

    own, show_warning = platformdirs.user_cache_dir("rljax"), warnings.showwarning
    if jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", own)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        # On a GPU, XLA keeps its own autotuning there, and fails the compilation if it cannot.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")

    def mend_or_show(message: Any, *details: Any) -> None:
        if not (fault := _CACHE_FAULT.match(str(message))):
            show_warning(message, *details)
        elif fault[1] == "reading" and jax.config.jax_compilation_cache_dir == own:
            with suppress(OSError):  # JAX never writes over an entry, even one that is cut short
                for entry in Path(own).glob(f"{fault[2]}-*-cache"):
                    entry.unlink()

    warnings.showwarning = mend_or_show  # type: ignore[assignment]


def _position(given: Any) -> Any:
    """ROW,COL as a pair. Anything else may be a table's state, and is left for the file's reader to judge."""
    parts = [value_of(part) for part in given.split(",")] if isinstance(given, str) else given
    return tuple(parts) if isinstance(parts, list) and [type(part) for part in parts] == [int, int] else given
