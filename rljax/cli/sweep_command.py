"""`rljax sweep`."""

from typing import Annotated, Any

from typer import Option

from rljax.base.errors import UsageError
from rljax.cli import arguments as shared
from rljax.cli.classes import agents_named
from rljax.cli.joining import joined
from rljax.cli.show_command import print_saved, print_table
from rljax.cli.sweep_file import merged, searched

_OF_HOSTS = ("distributed", "coordinator", "num_processes", "process_id")


def sweep(
    file: shared.File = None,
    env: shared.Envs = None,
    agent: shared.Agents = None,
    set_: shared.Set = None,
    seeds: Annotated[int | None, Option(help="Runs of each configuration. [default: 1]")] = None,
    steps: shared.Steps = None,
    episodes: shared.Episodes = None,
    out: shared.Out = None,
    search: shared.Search = None,
    samples: Annotated[int | None, Option(help="Configurations that a search draws. [default: 32]")] = None,
    method: Annotated[str | None, Option(help="How it draws: sobol or random. [default: sobol]")] = None,
    search_seed: shared.SearchSeed = None,
    mazes: shared.Mazes = None,
    bandits: shared.Bandits = None,
    legend: shared.Legend = None,
    start: shared.Start = None,
    goal: shared.Goal = None,
    metric: shared.Metric = None,
    points: Annotated[int | None, Option(help="Points on each curve. [default: 100 by step, 500 by episode]")] = None,
    exact: shared.Exact = None,
    regret_curve: Annotated[bool | None, Option(help="Track the exact regret over training.")] = None,
    online_regret: Annotated[bool | None, Option(help="Track what training has lost against the optimum.")] = None,
    eval_episodes: shared.EvalEpisodes = None,
    eval_curve: Annotated[bool | None, Option(help="Track greedy_return over training.")] = None,
    keep_agents: Annotated[bool | None, Option(help="Store the trained agents. [default: keep-agents]")] = None,
    keep_state: Annotated[bool | None, Option(help="Store all that more steps need.")] = None,
    checkpoint_every: shared.CheckpointEvery = None,
    max_memory: shared.MaxMemory = None,
    distributed: Annotated[bool, Option("--distributed", help="Join the hosts of a SLURM job or a TPU pod.")] = False,
    coordinator: Annotated[str | None, Option(metavar="HOST:PORT", help="Join several hosts by hand.")] = None,
    num_processes: Annotated[int | None, Option(help="With --coordinator: how many there are.")] = None,
    process_id: Annotated[int | None, Option(help="With --coordinator: which this is, from 0.")] = None,
    quiet: shared.Quiet = False,
) -> None:
    """Train every environment x agent x choice of settings x seed, and rank the configurations."""
    given = {name: value for name, value in locals().items() if name not in _OF_HOSTS}
    options = _with_search(merged(sweep, given | {"configs": None}))
    with joined(distributed, coordinator, num_processes, process_id):
        shared.use_compilation_cache()

        import jax

        import rljax

        worlds, vary = shared.worlds_of(options, not quiet), options.pop("set")
        result = rljax.sweep(worlds, agents_named(options.pop("agent")), vary=vary, progress=not quiet, **options)
    if jax.process_index() == 0:
        print_table(result, None, 20)
        print_saved(options.get("out"))


def _with_search(options: dict[str, Any]) -> dict[str, Any]:
    """A drawn value that shapes a world, such as env.size, makes another world, on which every draw is tried."""
    axes, how = options.pop("search"), {n: options.pop(n) for n in ("samples", "method", "search_seed") if n in options}
    if (how and not axes) or (axes and "configs" in options):
        raise UsageError(
            "--samples, --method and --search-seed go with --search, and --search does not go with configs"
        )
    if not axes:
        return options

    from rljax.envs import layout_options

    configs = searched(axes, **how)
    shaping = {f"env.{key}" for name in options["env"] for key in layout_options(name)} & configs[0].keys()
    if not shaping:
        return options | {"configs": configs}
    shapes = {name: sorted({config[name] for config in configs}) for name in shaping}
    rest = dict.fromkeys(tuple(item for item in config.items() if item[0] not in shaping) for config in configs)
    return options | {"set": options["set"] | shapes, "configs": list(map(dict, rest))}
