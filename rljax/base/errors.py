"""The error that a user's mistake raises."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class UsageError(ValueError):
    """Bad input. The message is one line that names the cause and the mend."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`, with the nearest one."""
    names = sorted(set(known))
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"
    return UsageError(f"unknown {kind} {name!r}; {hint}")


def check_made_by(kind: type, **tables: object) -> None:
    """For tables that keep more than their values, and are made from an array by `of`."""
    for name, table in tables.items():
        if not isinstance(table, kind):
            raise UsageError(
                f"{name} is no {kind.__name__}; make one with {kind.__module__}.{kind.__name__}.of({name})"
            )


def printable(text: object) -> str:
    """`text` with control characters, which a terminal would obey, spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def optional_package(name: str) -> ModuleType:
    """Import a package that rljax does not install, or say how to get it."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise UsageError(f"this needs {name} (no module {error.name!r}); run: pip install {name}") from error
