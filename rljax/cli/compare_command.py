"""`rljax compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rljax.base.errors import UsageError
from rljax.cli import arguments
from rljax.cli.show_command import print_saved


def compare(
    folders: Annotated[list[Path], Argument(help="The --out folders of finished sweeps, which are joined.")],
    metric: arguments.Metric = None,
    bounds: Annotated[
        list[str] | None,
        Option(metavar="WORLD=WORST,BEST", help="What scores 0 and 1. Repeatable. [default: the worst and best run]"),
    ] = None,
    top: arguments.Top = 20,
    plot: Annotated[
        Path | None, Option(help="Draw the means and the performance profiles in this picture file.")
    ] = None,
    out: Annotated[Path | None, Option(help="A new folder for the joined results.")] = None,
) -> None:
    """Compare configurations across worlds, by normalised scores."""
    given = {
        world: [*map(arguments.value_of, ends.split(","))]
        for world, _, ends in (text.rpartition("=") for text in bounds or ())
    }
    if not all(
        world and len(ends) == 2 and all(type(end) in (int, float) for end in ends) for world, ends in given.items()
    ):
        raise UsageError("cannot read --bounds; write it as WORLD=WORST,BEST")

    import rljax

    result = rljax.join(*folders)
    found = result.across_worlds(metric, given or None)
    print(found.table(top))
    if plot:
        rljax.plots.comparison(found, plot)
    if out:
        result.save(out)
        print_saved(out)
