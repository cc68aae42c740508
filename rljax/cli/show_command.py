"""`rljax show`."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rljax.base.errors import UsageError, printable
from rljax.cli import arguments


def show(
    folder: Annotated[Path, Argument(help="The --out folder of a finished sweep.")],
    metric: arguments.Metric = None,
    top: arguments.Top = 20,
    heatmap: Annotated[
        str | None, Option(metavar="X,Y", help="The heat map's settings. [default: the first two]")
    ] = None,
    plots: Annotated[
        Path | None, Option(help="A folder for the pictures. [default: plots in the sweep's folder]")
    ] = None,
) -> None:
    """Print the summary of a saved sweep, and draw its curves, policies and sensitivity to each setting."""
    import rljax
    from rljax.plots import leaders
    from rljax.results.folder import writing

    result, target = rljax.load(folder), plots or folder / "plots"
    if isinstance(result, rljax.Tuning):
        print(result.table(top), end="\n\n")
        result = result.confirmation
    varied = [name for name in result.configs.columns[2:] if result.configs[name].nunique() > 1]
    pair = varied[:2] if heatmap is None else [name.strip() for name in heatmap.split(",")]
    if heatmap is not None and len(pair) != 2:
        raise UsageError(f"cannot read --heatmap {heatmap!r}; name two settings, as step_size,epsilon")
    print_table(result, metric, top)
    with writing(target):
        target.mkdir(parents=True, exist_ok=True)

    def announced(name: str) -> Path:
        path = target / (re.sub(r"[^\w.-]", "_", name) + ".png")
        print(f"Drawing {printable(path)}")
        return path

    for curve in ["score"] * bool(result.tallies) + sorted(result.curves.keys() - {"episodes"}):
        rljax.plots.curves(result, announced(f"curve-{curve}"), curve=curve, metric=metric)
    if leaders.can_draw(result):
        rljax.plots.policies(result, announced("policies"), metric=metric)
    for name in varied:
        rljax.plots.sensitivity(result, name, announced(f"sensitivity-{name}"), metric=metric)
    if heatmap is not None or (len(pair) == 2 and len(result.configs.dropna(subset=pair))):
        rljax.plots.heatmap(result, pair[0], pair[1], announced("heatmap"), metric=metric)


def print_table(result: Any, metric: str | None, top: int) -> None:
    steps, seconds = int(result.columns["steps"].sum(dtype="int64")), result.timings
    print(result.table(metric, top))
    print(
        f"{len(result.columns['steps']):,} runs, {steps:,} steps in {seconds['run']:.1f} s, "
        f"after {seconds['compile'] + seconds['solve']:.1f} s of compiling and solving"
    )


def print_saved(out: Path | None) -> None:
    if out:
        names = ("runs.csv", "summary.csv", "curves.png", "policies.png", "race.png", "confirmation")
        print(f"Saved in {printable(out)}: {', '.join(name for name in names if (out / name).exists())}")
