"""`rljax tune`."""

from typing import Annotated

from typer import Option

from rljax.base.errors import UsageError
from rljax.cli import arguments as shared
from rljax.cli.classes import agents_named
from rljax.cli.show_command import print_saved
from rljax.cli.sweep_file import merged, space_of


def tune(
    file: shared.File = None,
    env: shared.Envs = None,
    agent: shared.Agents = None,
    search: shared.Search = None,
    set_: shared.Set = None,
    samples: Annotated[int | None, Option(help="Configurations to race. [default: 64]")] = None,
    search_seed: shared.SearchSeed = None,
    seeds: Annotated[int | None, Option(help="The most seeds that any gets in the race. [default: 16]")] = None,
    steps: shared.Steps = None,
    episodes: shared.Episodes = None,
    out: shared.Out = None,
    metric: shared.Metric = None,
    stop_early: Annotated[
        bool | None, Option(help="Let runs stop at a quarter of the steps. [default: stop-early]")
    ] = None,
    mazes: shared.Mazes = None,
    bandits: shared.Bandits = None,
    legend: shared.Legend = None,
    start: shared.Start = None,
    goal: shared.Goal = None,
    exact: shared.Exact = None,
    eval_episodes: shared.EvalEpisodes = None,
    checkpoint_every: shared.CheckpointEvery = None,
    max_memory: shared.MaxMemory = None,
    quiet: shared.Quiet = False,
) -> None:
    """Race settings drawn from --search, and measure the winner on fresh seeds."""
    options = merged(tune, locals())
    if not options["search"]:
        raise UsageError("there is nothing to tune; give a range, as --search step_size=log:0.01:1")
    shared.use_compilation_cache()

    import rljax

    worlds, vary = shared.worlds_of(options, not quiet), options.pop("set")
    learners, space = agents_named(options.pop("agent")), space_of(options.pop("search"))
    print(rljax.tune(worlds, learners, space, vary=vary, progress=not quiet, **options).table())
    print_saved(options.get("out"))
