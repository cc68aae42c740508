"""One colour for each configuration, in every plot of a sweep and in every environment."""

import colorsys
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_hex

from rljax.results.summary import Ranking

if TYPE_CHECKING:
    from rljax.results.findings import Findings

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#8c6d31")
"""Seven of Okabe and Ito's, which colour-blind readers can tell apart, and a brown."""
GREY = "#aaaaaa"
_GOLDEN = (5**0.5 - 1) / 2


class Palette:
    """A few configurations take the colours in the order in which they were given. Of many, the best take them."""

    def __init__(self, result: "Findings") -> None:
        self._columns = result.configs.columns[1:]
        ordered = result.configs[self._columns].drop_duplicates()
        if len(ordered) > len(COLOURS):
            ranking = Ranking(result, result.samples(result.has_many_envs), None)
            tasks = ranking.by_task()
            places = np.concatenate([np.arange(len(rows)) for rows in tasks])
            ordered = ranking.found.labels.iloc[np.concatenate(tasks)[np.argsort(places, kind="stable")]]
        self._numbers = {key: number for number, key in enumerate(dict.fromkeys(self._keys(ordered)))}

    def of(self, labels: pd.DataFrame, others: str | None = None) -> list[str]:
        """For each row. Past the first few, configurations get `others`, or else further hues."""
        numbers = (self._numbers[key] for key in self._keys(labels))
        return [COLOURS[n] if n < len(COLOURS) else others or _further(n) for n in numbers]

    def _keys(self, labels: pd.DataFrame) -> list[tuple[Any, ...]]:
        cells = labels[self._columns].astype(object)
        return list(cells.where(cells.notna(), None).itertuples(index=False, name=None))


def _further(number: int) -> str:
    return to_hex(colorsys.hls_to_rgb(number * _GOLDEN % 1, (0.3, 0.45, 0.6)[number % 3], 0.65))
