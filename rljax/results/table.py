"""The ranked table, with the words that explain it."""

import io
import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rljax.base.errors import printable
from rljax.results import windows
from rljax.results.summary import Ranking
from rljax.results.text import cell, label, names_of

if TYPE_CHECKING:
    from rljax.results.findings import Findings

_MOST_TABLES, _PROSE_WIDTH = 12, 116
_FEWEST_EPISODES = 3
_CLEARLY_MORE = 0.25  # of the runs
_COUNTS = {
    "diverged": "runs whose values stopped being finite; one makes its row's mean infinite",
    "untrained": "runs that learned nothing",
    "no_episode": "runs that finished no episode in the last tenth of training",
}


def ranked_table(result: "Findings", metric: str | None, top: int, pool_envs: bool) -> str:
    """A table for each world, or one for many worlds together, and then a key to the columns."""
    ranking = Ranking(result, result.samples(pool_envs), metric)
    summary, tasks = ranking.table(), ranking.by_task()
    lines: list[str] = []
    key: dict[str, str] = {}
    for rows in tasks[:_MOST_TABLES]:
        lines += _section(result, ranking, summary.loc[rows], top, key)
    if len(tasks) > _MOST_TABLES:
        lines += [f"... and {len(tasks) - _MOST_TABLES:,} more tables; the summary has them all", ""]
    return "\n".join([*lines, *(wrapped(f"{name}: {meaning}.", "  ") for name, meaning in key.items())])


def _section(result: "Findings", ranking: Ranking, rows: pd.DataFrame, top: int, key: dict[str, str]) -> list[str]:
    """One table. It adds what its columns mean to `key`."""
    metric, found, shown = ranking.metric, ranking.found, rows.head(top)
    configs = found.runs[rows.index, 0] // len(result.seeds)
    config = configs[0]
    columns = {name: list(map(label, shown[name])) for name in result.configs.columns[1:] if rows[name].notna().any()}
    columns[printable(metric.text)] = list(map(cell, shown["mean"]))
    if rows["mean_low"].notna().any():
        columns["95% interval"] = [span(*ends) for ends in shown[["mean_low", "mean_high"]].to_numpy()]
        if len(rows) > 1:
            columns = {"": ["*" if tied else "" for tied in shown["tied_with_best"]], **columns}
            key["*"] = "the best, and any row that these runs cannot tell from it"
    if ranking.by_speed and len(rows) > 1:
        name = ranking.speed_metric.text
        columns[name] = list(map(cell, ranking.speeds[shown.index]))
        key[name] = (
            "the mean of its curve over all training. Of rows that end equally well, the faster learner is first"
        )
    # At different discounts, regrets are of different tasks: at discount 0, hardly any policy has one.
    exact = "regret" in rows and rows["regret"].notna().any() and np.ptp(result.discounts[configs]) == 0
    for name in [*["score"] * (metric.name == "greedy_return"), "greedy_return", *["regret"] * bool(exact)]:
        if name in rows and name not in columns and rows[name].notna().any():
            columns[name], key[name] = list(map(cell, shown[name])), result.meaning(name, [config])
    if exact:
        columns["optimal"], key["optimal"] = (
            list(map(_percentage, shown["optimal"])),
            "the share of runs with no regret",
        )
    for name, meaning in _COUNTS.items():
        if name in rows and rows[name].any() and (name != "no_episode" or rows[name].lt(rows["runs"]).any()):
            columns[name], key[name] = list(map(str, shown[name])), meaning
    lines = [_heading(result, ranking, rows, config), drawn(columns)]
    if len(rows) > top:
        lines.append(f"... and {len(rows) - top:,} more, with {rows['diverged'].iloc[top:].sum():,} runs diverged")
    notes = [_other_tasks(rows)]
    if metric.text == "score":
        notes += [
            _too_few_episodes(result, found.runs[rows.index[0]]),
            _cost_of_exploring(result, rows) if exact else "",
        ]
    return [*lines, *(f"\n{wrapped(note)}" for note in notes if note), ""]


def _heading(result: "Findings", ranking: Ranking, rows: pd.DataFrame, config: int) -> str:
    metric, found = ranking.metric, ranking.found
    place = label(rows["env"].iloc[0]) if "env" in rows else f"{found.worlds:,} environments pooled"
    if ranking.splits_discounts:
        place += f" at discount {label(result.discounts[config])}"
    meaning = result.meaning(metric.text, [config])
    what = f"{place}, ranked by {printable(metric.text)}" + f": {printable(meaning)}" * bool(meaning)
    runs = found.runs.shape[1]
    how = f"Mean of {runs:,} runs a row" if runs > 1 else "One run a row, so luck may decide the order"
    if found.shared_noise and found.worlds > 1:
        how += ", with no interval, as this older sweep's worlds shared their random numbers"
    return f"{wrapped(what + '.')}\n{how}; best first, and {'higher' if metric.sign > 0 else 'lower'} is better."


def _varied_in_world(rows: pd.DataFrame) -> list[str]:
    return [name for name in rows if name.startswith("env.") and rows[name].nunique(dropna=False) > 1]


def _other_tasks(rows: pd.DataFrame) -> str:
    varied = " or ".join(_varied_in_world(rows))
    return varied and f"Rows that differ in {varied} face different tasks, so a better row may only have an easier one."


def _too_few_episodes(result: "Findings", runs: np.ndarray) -> str:
    by_step = result.score_kinds[runs[0] // len(result.seeds)] == windows.BY_STEP
    ended = windows.episodes_in(result, runs, windows.tenths(result)[-1]).sum(axis=1)
    if by_step or result.curve_unit == "episodes" or np.median(ended) >= _FEWEST_EPISODES:
        return ""
    return (
        "Even the first row's runs finish hardly an episode in the last tenth of training, so the score mostly counts "
        "an unfinished one. Unless episodes are meant to last that long, give more steps before you trust this order."
    )


def _cost_of_exploring(result: "Findings", rows: pd.DataFrame) -> str:
    """Why the row that earns the most may not be the one with the best policy, as with SARSA on the cliff."""
    tasks = rows[_varied_in_world(rows)].map(label)
    rivals = rows[~rows["tied_with_best"] & (tasks == tasks.iloc[0]).all(axis=1)].dropna(subset="optimal")
    if rivals.empty or not rivals["optimal"].max() >= rows["optimal"].iloc[0] + _CLEARLY_MORE:
        return ""
    pair = [0, rows.index.get_loc(rivals["optimal"].idxmax())]
    first, rival = names_of(rows[result.configs.columns[1:]], pair)
    shares = [_percentage(share) for share in rows["optimal"].iloc[pair]]
    return (
        f"{first} earns the most in training. {rival} more often ends with the optimal policy ({shares[1]} of runs "
        f"against {shares[0]}), but earns less in training, where the cost of its exploring moves counts too. "
        "The metric regret ranks the final policies."
    )


def drawn(columns: dict[str, list[str]]) -> str:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for name in columns:
        table.add_column(Text(name), justify="left" if name == "agent" else "right", no_wrap=True)
    for row in zip(*columns.values(), strict=True):
        table.add_row(*map(Text, row))
    text = io.StringIO()
    Console(file=text, width=10_000, color_system=None, force_jupyter=False).print(table)
    return text.getvalue().rstrip()


def span(low: float, high: float) -> str:
    return "" if np.isnan(low) else "no spread" if low == high else f"{cell(low)} to {cell(high)}"


def _percentage(share: float) -> str:
    return "" if np.isnan(share) else "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, _PROSE_WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
