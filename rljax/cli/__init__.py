"""The `rljax` command. Heavy imports wait inside the commands, so that `--help` answers at once."""

import sys
import warnings
from typing import Any

import typer

from rljax.base.errors import UsageError, printable
from rljax.cli import (
    bench_command,
    compare_command,
    list_command,
    process,
    show_command,
    solve_command,
    sweep_command,
    tune_command,
)

app = typer.Typer(
    help="Sweep reinforcement-learning agents over thousands of runs, and solve finite worlds exactly.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("sweep")(sweep_command.sweep)
app.command("tune")(tune_command.tune)
app.command("compare")(compare_command.compare)
app.command("bench")(bench_command.bench)
app.command("solve")(solve_command.solve)
app.command("show")(show_command.show)
app.command("list")(list_command.list_all)
_MOST_WARNINGS = 10


def main(arguments: list[str] | None = None) -> None:
    """Run the command. A user's mistake ends in one line and exit status 2."""
    if arguments is None:
        process.prepare()
    arguments = sys.argv[1:] if arguments is None else arguments
    warned: list[Any] = []

    def show_warning(message: Any, *_: Any) -> None:
        warned.append(message)
        if len(warned) <= _MOST_WARNINGS:
            _say(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = show_warning  # type: ignore[assignment]
        try:
            status = app(arguments or ["--help"], prog_name="rljax", standalone_mode=False)
        except Exception as error:
            # Typer's own errors are recognised by their method, since their classes move between its releases.
            if not isinstance(error, UsageError) and not hasattr(error, "format_message"):
                raise
            _say(f"error: {getattr(error, 'format_message', error.__str__)()}")
            status = 2
    if len(warned) > _MOST_WARNINGS:
        _say(f"warning: and {len(warned) - _MOST_WARNINGS:,} more")
    sys.exit(status or 0)


def _say(line: str) -> None:
    print(f"rljax: {printable(line)}", file=sys.stderr)
