"""Worlds from files, each a map or a transition table, and from folders of them."""

import os
import re
from pathlib import Path
from typing import Any

from rljax.base.errors import UsageError
from rljax.envs.finite.table_text import find_header
from rljax.envs.finite.transition_tables import read_table
from rljax.envs.finite.world import FiniteEnv
from rljax.envs.grids.maps import gridworld
from rljax.envs.grids.world import Gridworld

MAX_FILE_BYTES = 2**26
_NOT_WORLDS = re.compile(r"(\.|~\$).*|(readme|licen[cs]e).*|.*\.(md|png|gif|jpe?g|json|scen)", re.IGNORECASE)


def load_map(path: str | os.PathLike[str], **options: Any) -> Gridworld | FiniteEnv:
    """The world in a UTF-8 file: a transition table if it has a table's header, and otherwise a map.

    `options` go to `gridworld`, or are a table's `start` and settings.
    """
    path = Path(path)
    text, options = _text(path), {"name": path.name, **options}
    if (header := find_header(text)) is None:
        return gridworld(text, **options)
    try:
        for option in ("legend", "goal"):
            if options.pop(option, None) is not None:
                raise UsageError(f"--{option} is for maps, and this is a transition table")
        mdp = read_table(text, header, options.pop("start", None))
    except UsageError as error:
        raise UsageError(f"{options['name']}: {error}") from None
    return FiniteEnv.from_mdp(mdp, **options)


def load_maps(folder: str | os.PathLike[str], **options: Any) -> list[Gridworld | FiniteEnv]:
    """Every map and table in `folder`, by name. Hidden files, pictures, scenarios and notes are passed over."""
    paths = sorted(path for path in Path(folder).iterdir() if path.is_file() and not _NOT_WORLDS.fullmatch(path.name))
    if not paths:
        raise UsageError(f"{folder} holds no map files or tables")
    return [load_map(path, **options) for path in paths]


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(
                f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB; use a smaller map, or give a large "
                "table to MDP.from_arrays as sparse matrices"
            )
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
