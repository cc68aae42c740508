"""The ranked table."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rljax.results.result import Result
from rljax.results.text import cell

MOST_ROWS = 20


def print_summary(result: Result, metric: str | None = None, top: int = MOST_ROWS) -> None:
    metric, pooled = metric or result.metric, result.has_many_envs
    summary = result.summary(metric, pool_envs=pooled)
    worlds, shown = result.configs["env"].unique(), summary.head(top)
    columns: dict[str, Any] = {"": ["*" if tied else "" for tied in shown["tied_with_best"]]}
    for name in result.configs.columns[1 if pooled or len(worlds) == 1 else 0 :]:
        columns[name] = map(cell, shown[name])
    columns[metric] = map(cell, shown["mean"])
    if summary["runs"].iloc[0] > 1:
        columns["95% interval"] = [
            f"{cell(low)} to {cell(high)}" for low, high in shown[["mean_low", "mean_high"]].values
        ]
    if "optimal" in summary:
        columns |= {
            "regret": map(cell, shown["regret"]),
            "optimal": shown["optimal"].map("{:.0%}".format, "ignore").fillna(""),
        }
    columns |= {name: map(str, shown[name]) for name in ("diverged", "no_episode") if summary[name].any()}
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for name in columns:
        table.add_column(Text(name), justify="left" if name in ("env", "agent") else "right", no_wrap=True)
    for row in zip(*columns.values(), strict=True):
        table.add_row(*map(Text, row))
    place = cell(worlds[0]) if len(worlds) == 1 else f"{len(worlds):,} environments" + " pooled" * pooled
    steps, seconds = int(result.columns["steps"].sum(dtype="int64")), result.timings
    print(f"{place}: mean of {summary['runs'].iloc[0]:,} run(s) a row, best first")
    Console(width=1000).print(table)
    if len(summary) > top:
        diverged, empty = summary[["diverged", "no_episode"]].iloc[top:].sum()
        print(f"... and {len(summary) - top:,} more, with {diverged:,} runs diverged and {empty:,} without an episode")
    print("* cannot be told from the best" + (" in its environment" if "env" in columns else ""))
    print(
        f"{len(result.columns['steps']):,} runs, {steps:,} steps in {seconds['run']:.1f} s, "
        f"after {seconds['compile'] + seconds['solve']:.1f} s of compiling and solving"
    )
