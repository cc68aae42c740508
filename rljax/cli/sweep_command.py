"""`rljax sweep`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rljax.base.errors import UsageError, printable
from rljax.cli import arguments
from rljax.cli.joining import joined
from rljax.cli.show_command import print_table
from rljax.cli.sweep_file import read_sweep_file, searched

_DEFAULT_STEPS = 50_000


def sweep(
    file: Annotated[Path | None, Argument(help="A TOML file of these options; those given here override it.")] = None,
    env: Annotated[list[str] | None, Option(help=arguments.ENV_HELP + " Repeatable.")] = None,
    agent: Annotated[list[str] | None, Option(help="A name from `rljax list`. Repeatable.")] = None,
    set_: Annotated[list[str] | None, Option("--set", metavar="NAME=A,B", help="Values to cross. Repeatable.")] = None,
    seeds: Annotated[int | None, Option(help="Runs of each configuration. [default: 1]")] = None,
    steps: Annotated[int | None, Option(help=f"Steps of each run. [default: {_DEFAULT_STEPS}]")] = None,
    episodes: Annotated[int | None, Option(help="Episodes of each run, in place of steps.")] = None,
    out: Annotated[Path | None, Option(help="A folder for checkpoints and results. The same command resumes.")] = None,
    search: Annotated[
        list[str] | None, Option(metavar="NAME=log:LOW:HIGH", help="A range or choices to draw from.")
    ] = None,
    samples: Annotated[int | None, Option(help="Configurations that a search draws. [default: 32]")] = None,
    method: Annotated[str | None, Option(help="How it draws: sobol or random. [default: sobol]")] = None,
    search_seed: Annotated[int | None, Option(help="The seed of its draws. [default: 0]")] = None,
    mazes: Annotated[int | None, Option(help="How many mazes --env random-maze stands for.")] = None,
    legend: arguments.Legend = None,
    start: arguments.Start = None,
    goal: arguments.Goal = None,
    metric: arguments.Metric = None,
    points: Annotated[int | None, Option(help="Points on each curve. [default: 100 by step, 500 by episode]")] = None,
    exact: Annotated[bool | None, Option(help="Score runs in finite MDPs exactly. [default: exact]")] = None,
    regret_curve: Annotated[bool | None, Option(help="Track the exact regret over training.")] = None,
    eval_episodes: Annotated[
        int | None, Option(help="Episodes behind greedy_return. [default: 16, or 0 if finite]")
    ] = None,
    eval_curve: Annotated[bool | None, Option(help="Track greedy_return over training.")] = None,
    keep_agents: Annotated[bool | None, Option(help="Store the trained agents. [default: keep-agents]")] = None,
    checkpoint_every: Annotated[float | None, Option(metavar="SECONDS", help="With --out. [default: 60]")] = None,
    max_memory: Annotated[str | None, Option(metavar="SIZE", help="What runs in progress may take, as 2GiB.")] = None,
    distributed: Annotated[bool, Option("--distributed", help="Join the hosts of a SLURM job or a TPU pod.")] = False,
    coordinator: Annotated[str | None, Option(metavar="HOST:PORT", help="Join several hosts by hand.")] = None,
    num_processes: Annotated[int | None, Option(help="With --coordinator: how many there are.")] = None,
    process_id: Annotated[int | None, Option(help="With --coordinator: which this is, from 0.")] = None,
    quiet: Annotated[bool, Option("--quiet", help="Show no progress.")] = False,
) -> None:
    """Train every environment x agent x choice of settings x seed, and rank the configurations."""
    given = {name: value for name, value in locals().items() if value is not None and name not in _NOT_IN_FILES}
    options = _merged(
        file, given, {"set": arguments.assignments(set_), "search": arguments.assignments(search, "--search")}
    )
    with joined(distributed, coordinator, num_processes, process_id):
        arguments.use_compilation_cache()

        import jax

        import rljax
        from rljax.base.progress import Phase

        vary, out = options.pop("set"), options.get("out")
        placing = [options.pop(name, None) for name in ("mazes", "legend", "start", "goal")]
        with Phase("making the worlds", show=not quiet):
            worlds = arguments.environments(options.pop("env"), vary, *placing)
        result = rljax.sweep(worlds, options.pop("agent"), vary=vary, progress=not quiet, **options)
    if jax.process_index() == 0:
        print_table(result, None, 20)
        if out:
            saved = [
                name for name in ("runs.csv", "summary.csv", "curves.png", "policies.png") if (out / name).exists()
            ]
            print(f"Saved in {printable(out)}: {', '.join(saved)}")


_NOT_IN_FILES = ("file", "set_", "search", "distributed", "coordinator", "num_processes", "process_id", "quiet")


def _merged(file: Path | None, given: dict[str, Any], tables: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The file's options under the command line's, with any search drawn."""
    options = {} if file is None else read_sweep_file(file)
    if file is not None and "env" in options:
        from rljax.envs import BUILT_IN

        beside = {name: os.path.join(file.parent, name) for name in options["env"] if name not in BUILT_IN}
        options["env"] = [beside[name] if os.path.exists(beside.get(name, "")) else name for name in options["env"]]
    if given.keys() & {"steps", "episodes"}:
        options = {name: value for name, value in options.items() if name not in ("steps", "episodes")}
    options |= given | {name: options.get(name, {}) | table for name, table in tables.items()}
    for name in ("env", "agent"):
        if not options.get(name):
            raise UsageError(f"no --{name} is given; see `rljax list` for the names")
    if "episodes" not in options:
        options.setdefault("steps", _DEFAULT_STEPS)
    axes, how = options.pop("search"), {n: options.pop(n) for n in ("samples", "method", "search_seed") if n in options}
    if (how and not axes) or (axes and "configs" in options):
        raise UsageError(
            "--samples, --method and --search-seed go with --search, and --search does not go with configs"
        )
    return _with_search(options, searched(axes, **how)) if axes else options


def _with_search(options: dict[str, Any], configs: list[dict[str, Any]]) -> dict[str, Any]:
    """A drawn value that shapes a world, such as env.size, makes another world, on which every draw is tried."""
    from rljax.envs import layout_options

    shaping = {f"env.{key}" for name in options["env"] for key in layout_options(name)} & configs[0].keys()
    if not shaping:
        return options | {"configs": configs}
    shapes = {name: sorted({config[name] for config in configs}) for name in shaping}
    rest = dict.fromkeys(tuple(item for item in config.items() if item[0] not in shaping) for config in configs)
    return options | {"set": options["set"] | shapes, "configs": list(map(dict, rest))}
