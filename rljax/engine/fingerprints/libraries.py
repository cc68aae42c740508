"""Where a user's own code ends and the installed libraries, rljax among them, begin."""

import functools
import inspect
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any

_ALWAYS = ("rljax", "jax", "jaxlib", "flax", "optax", "numpy")
_PURE = {"abc", "builtins", "collections", "contextlib", "copy", "dataclasses", "enum", "fractions", "functools"}
_PURE |= {"itertools", "logging", "math", "operator", "re", "statistics", "string", "types", "typing", "warnings"}
_READERS = {"open", "eval", "exec", "globals", "input", "__import__", "fromfile", "genfromtxt", "imread", "memmap"}


def module_of(value: Any) -> str:
    """The module that defines a function or class; "" if it was made on the fly."""
    if inspect.isfunction(value):
        return value.__globals__.get("__name__") or ""
    module = getattr(value, "__module__", None) or type(value).__module__
    made = module in ("builtins", "types", "abc") and isinstance(value, type) and value.__flags__ & 1 << 9  # heap type
    return "" if made and not is_importable(value) else module


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_installed(module: str) -> bool:
    package = package_of(module)
    if package in _ALWAYS:
        return True
    if package == "__main__" or package not in sys.modules:
        return False
    found = vars(sys.modules[package])
    path = found.get("__file__") or next(iter(found.get("__path__", ())), None)
    return _is_library_path(path) if path else package in sys.stdlib_module_names


def is_importable(value: Any) -> bool:
    """Whether its module holds it under its own name."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    return isinstance(name, str) and getattr(sys.modules.get(module or ""), name, None) is value


def public_name(value: Any) -> str:
    """A library's function or class, without the private modules that a release may rearrange."""
    parts = [part.lstrip("_") for part in (value.__module__ or "").split(".") if part != "_src"]
    return ".".join([*parts[: 2 if parts[0] in ("jax", "numpy") else 1], value.__name__])


def reads_outside(name: str) -> bool:
    """Whether the thing with this dotted name may give what no code shows: a file, the time, a shell's variable."""
    package, last = package_of(name).lstrip("_"), name.rpartition(".")[2]
    if package in sys.stdlib_module_names and package not in _PURE:
        return True
    unseeded = name.startswith("numpy.random.") and last not in ("default_rng", "RandomState", "Generator")
    return unseeded or last in _READERS or (package != "rljax" and last.startswith(("load", "read_")))


@functools.cache
def _is_library_path(path: str) -> bool:
    roots = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    file = Path(path).resolve()
    return "site-packages" in file.parts or any(file.is_relative_to(Path(root).resolve()) for root in roots)
