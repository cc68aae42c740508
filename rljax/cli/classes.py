"""A user's own agent or world, named on the command line as file.py:Name or package.module:Name."""

import ast
import functools
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from rljax.base.errors import UsageError, unknown

_FOLDERS: list[str] = []
"""Those of the files that have been named, and the working folder once a module has been."""


def names_code(text: str) -> bool:
    from rljax.envs import LIBRARIES

    place, _, name = text.rpartition(":")
    if text.lower().endswith(".py"):
        raise UsageError(f"name the class in {text} too, as {text}:Name")
    is_module = all(part.isidentifier() for part in place.split(".")) and place not in LIBRARIES
    return name.isidentifier() and not os.path.exists(text) and (place.lower().endswith(".py") or is_module)


def instance(text: str, *kinds: type) -> Any:
    """What `text` names: an instance of one of `kinds`, or a class or function that makes one from no arguments."""
    place, _, name = text.rpartition(":")
    module = _file(Path(place).expanduser().absolute()) if place.lower().endswith(".py") else _module(place)
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise unknown(f"name in {place}:", name, own)
    found, wanted = getattr(module, name), " or ".join(f"rljax.{kind.__name__}" for kind in kinds)
    if inspect.isfunction(found) or (isinstance(found, type) and issubclass(found, kinds)):
        try:
            inspect.signature(found).bind()
        except TypeError as error:
            raise UsageError(
                f"cannot make {text} ({error}); give that a default, or name a function that makes it"
            ) from None
        found = found()
    if not isinstance(found, kinds):
        raise UsageError(f"{text} is not an {wanted}, or a class or function that makes one")
    return found


def agents_named(names: list[str]) -> list[Any]:
    """What `--agent` names. FOLDER:RUN is a trained agent to start from, with file.py:Name@ in front for one's own."""
    import rljax

    def named(text: str) -> Any:
        folder, _, run = text.rpartition(":")
        if not folder or not run.isdecimal():
            return instance(text, rljax.Agent) if names_code(text) else rljax.agents.make(text)
        own, _, folder = ("", "", folder) if os.path.isdir(folder) else folder.rpartition("@")
        result = rljax.load(folder)
        result = getattr(result, "confirmation", result)
        return result.agent(int(run), named(own) if own else None).as_start()

    return list(map(named, names))


@functools.cache
def _file(path: Path) -> ModuleType:
    """As when it is run, it can import its neighbours."""
    if not path.is_file():
        raise UsageError(f"there is no file {path}; check the path")
    _check_neighbours(path)
    _look_in(str(path.parent))
    spec = importlib.util.find_spec(path.stem) if path.stem.isidentifier() and path.stem != "__main__" else None
    if spec and spec.origin == str(path):
        return importlib.import_module(path.stem)
    name = f"{path.stem.replace('.', '_')}_{len(sys.path)}"  # its own is taken, as by a library
    loader: Any = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _look_in(folder: str) -> None:
    _FOLDERS.append(folder)
    sys.path.append(folder)


def _check_neighbours(path: Path) -> None:
    """Python keeps one module of a name, so a file would silently get an earlier folder's in place of its own."""
    files, earlier = [path], [folder for folder in _FOLDERS if folder in sys.path]
    for file in files if earlier else ():
        for name in _names_imported(file):
            own, taken = PathFinder.find_spec(name, [str(path.parent)]), PathFinder.find_spec(name, earlier)
            if own is None or name == "rljax":
                continue
            if taken and not os.path.samefile(_place(own), _place(taken)):
                raise UsageError(f"{path} imports {_place(own)}, but {_place(taken)} has that name too; rename one")
            found = Path(_place(own))
            files += [each for each in (found, *found.rglob("*.py")) if each.suffix == ".py" and each not in files]


def _names_imported(file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _place(spec: Any) -> str:
    """A package's folder, or a module's file."""
    return next(iter(spec.submodule_search_locations or [spec.origin]))


def _module(name: str) -> ModuleType:
    _look_in(os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # it is the user's module that lacks something
            raise
        from rljax.envs import LIBRARIES

        raise UsageError(
            f"there is no module {name!r}; name a file as {name}.py:Name, or a world of {', '.join(LIBRARIES)}"
        ) from None
