"""Hosts make sure that they were given the same sweep."""

import json
from importlib.metadata import version
from typing import Any

from rljax.base.errors import UsageError
from rljax.engine.hosts.meeting import Hosts


def check_same_sweep(hosts: Hosts, specification: dict[str, Any], saves: bool) -> None:
    """Every host raises the same line if any differs from the first."""
    mine = json.loads(json.dumps({"rljax version": version("rljax-engine"), **specification, "use of --out": saves}))
    difference = _first_difference(hosts.from_lead(lambda: mine), mine, "")
    for process, found in enumerate(hosts.from_all(difference)):
        if found is not None:
            raise UsageError(
                f"process {process} has another sweep than process 0 (they differ in {found}); give every host the "
                "same command, files and code"
            )


def _first_difference(theirs: Any, mine: Any, path: str) -> str | None:
    if json.dumps(theirs) == json.dumps(mine):  # as text, in which NaN equals NaN
        return None
    if isinstance(theirs, dict) and isinstance(mine, dict):
        inner = [(theirs.get(key), mine.get(key), f"{path}.{key}".lstrip(".")) for key in theirs | mine]
    elif isinstance(theirs, list) and isinstance(mine, list) and len(theirs) == len(mine):
        inner = [(*pair, f"{path}[{index}]") for index, pair in enumerate(zip(theirs, mine, strict=True))]
    else:
        return path
    return next(filter(None, (_first_difference(*each) for each in inner)), None)
