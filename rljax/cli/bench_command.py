"""`rljax bench`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rljax.base.errors import UsageError, printable, unknown
from rljax.cli import arguments
from rljax.cli.classes import agents_named


def bench(
    agent: Annotated[list[str], Option(help=arguments.AGENT_HELP + " Repeatable.")],
    env: Annotated[str | None, Option(help=arguments.ENV_HELP + " [default: cliff-walking, or cartpole]")] = None,
    set_: Annotated[list[str] | None, Option("--set", metavar="NAME=A,B", help="Values to cross. Repeatable.")] = None,
    batch: Annotated[
        str | None, Option(metavar="N,N", help="Runs at once. [default: three sizes for the device]")
    ] = None,
    repeats: Annotated[int, Option(help="Times that each is timed.")] = 5,
    seconds: Annotated[float, Option(help="About how long each of those takes.")] = 0.1,
    warm_up: Annotated[int | None, Option(metavar="STEPS", help="Before timing. [default: until it learns]")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the rows as JSON.")] = False,
    plot: Annotated[Path | None, Option(help="Draw the rates in this picture file.")] = None,
    quiet: arguments.Quiet = False,
) -> None:
    """Time an agent's update alone and its whole step, by batch size, on this device."""
    settings = arguments.assignments(set_)
    batches = batch and [arguments.value_of(size) for size in batch.split(",")]

    import rljax
    from rljax.settings import configure

    worlds = arguments.environments([env], settings) if env else [None]
    of_world = {name.removeprefix("env."): settings.pop(name) for name in list(settings) if name.startswith("env.")}
    if len(worlds) > 1 or any(len(values) > 1 or not env for values in of_world.values()):
        raise UsageError("bench takes one world: an --env, with one value of each of its settings")
    world = env and configure(worlds[0], {name: values[0] for name, values in of_world.items()}, "env.")
    learners = _crossed(agents_named(agent), settings)
    rates = rljax.throughput(
        learners, world, batches or None, repeats=repeats, seconds=seconds, warm_up=warm_up, progress=not quiet
    )
    print(rates.to_json(orient="records", indent=1) if as_json else _as_text(rates))
    if plot:
        rljax.plots.throughput(rates, plot)


def _crossed(learners: list[Any], settings: dict[str, list[Any]]) -> list[Any]:
    from rljax.settings import code_fields, configure, declared

    for name, values in settings.items():
        known = [declared(learner) | code_fields(learner) for learner in learners]
        if not any(name in fields for fields in known):
            raise unknown("setting", name, {key for fields in known for key in fields})
        choices: list[Any] = [[{name: value} for value in values] if name in fields else [{}] for fields in known]
        learners = [configure(each, choice) for each, own in zip(learners, choices, strict=True) for choice in own]
    return learners


def _as_text(rates: Any) -> str:
    from rljax.results.table import drawn
    from rljax.results.text import cell

    def rounded(name: str) -> list[str]:
        return [cell(float(f"{value:.3g}")) for value in rates[name]]

    columns = {name: list(map(printable, rates[name])) for name in ("agent", "env", "batch", "part")}
    columns |= {"a second": rounded("per_second"), "slowest": rounded("low"), "fastest": rounded("high")}
    columns |= {
        "compile (s)": [f"{each:.1f}" for each in rates["compile_seconds"]],
        "warm-up": [f"{steps:,}" for steps in rates["warm_up"]],
    }
    return "\n".join([
        f"Transitions a second of all runs together, on {rates['device'].iloc[0]}: the median repeat, and the spread.",
        drawn(columns | {"path": list(map(printable, rates["path"]))}),
        "",
        "batch: runs at once. update: `update` alone, on recorded transitions. step: acting, the world and curves too.",
    ])  # fmt: skip
