"""Showing that a long piece of work is going on, and stopping its threads."""

import threading
import time
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

_BAR_AFTER, _FIRST_LINE_AFTER, _LINE_EVERY = 0.5, 5, 60  # seconds


class Stopped(Exception):
    """Ends a thread whose work is no longer wanted."""


class Phase:
    """While it is entered: a bar on a terminal or in a notebook, or now and then a line in a log."""

    def __init__(self, doing: str, total: float | None = None, show: bool = True, done: float = 0) -> None:
        self.doing, self.total, self.done = doing, total, done
        self._done_before, self._began = done, time.monotonic()
        self._over, self._counting = threading.Event(), threading.Lock()
        self._display = threading.Thread(target=self._show if show else None, daemon=True)

    def __enter__(self) -> Self:
        self._display.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._over.set()
        self._display.join()

    def advance(self, amount: float = 1) -> None:
        """Count work as done, from any thread. Raises `Stopped` once the phase has been left, as by Ctrl-C."""
        if self._over.is_set():
            raise Stopped
        with self._counting:
            self.done += amount

    def _show(self) -> None:
        if self._over.wait(_BAR_AFTER):
            return
        console = Console(stderr=True)
        (self._draw_bar if console.is_terminal or console.is_jupyter else self._write_lines)(console)

    def _draw_bar(self, console: Console) -> None:
        clock = TimeElapsedColumn() if self.total is None else TimeRemainingColumn()
        columns = BarColumn(), TaskProgressColumn(), clock, TextColumn("{task.description}")
        # Standard output is left alone, so that a result printed meanwhile can still be piped.
        with Progress(*columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False) as bar:
            task = bar.add_task(self.doing, total=self.total, completed=int(self.done))
            while not self._over.wait(0.25):
                bar.update(task, completed=self.done, description=self.doing, refresh=True)

    def _write_lines(self, console: Console) -> None:
        seconds = _FIRST_LINE_AFTER
        while not self._over.wait(seconds):
            console.print(self._line(), markup=False, highlight=False)
            seconds = _LINE_EVERY

    def _line(self) -> str:
        seconds, gained = time.monotonic() - self._began, self.done - self._done_before
        if not self.total or gained <= 0:
            return f"{self.doing}: {seconds:,.0f} s so far"
        left = seconds * (self.total - self.done) / gained
        return f"{self.doing}: {self.done / self.total:.0%} done, {left / 60:,.1f} minutes left"
