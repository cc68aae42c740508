"""A user's code with all that it reaches: defaults, closures, globals, classes, helper modules and arrays."""

import builtins
import contextlib
import copyreg
import dataclasses
import enum
import functools
import importlib
import logging
import types
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from rljax.engine.fingerprints import libraries, syntax
from rljax.engine.fingerprints.data import ARRAYS, PLAIN, closed_over, describe, digest, is_data

# What dataclasses, Flax, named tuples and enums put in a class, beside the names in double underscores.
_GENERATED = {"replace", "parent", "scope", "_parent_ref", "_state", "_id", "_compact_name_scope_methods"}
_GENERATED |= {"_flax_dataclass", "_abc_impl", "_is_protocol", "_make", "_replace", "_asdict"}
_HOLDERS = ("__wrapped__", "__func__", "fget", "func")


class Reach:
    """Describes values as JSON, following the user's own code and stopping at the names of installed libraries."""

    def __init__(self, own_packages: Collection[str] = (), known: Iterable[Any] = ()) -> None:
        """`own_packages` are followed even if installed. What is `known` is described elsewhere."""
        self._own_packages = own_packages
        self._own: dict[str, bool] = {}
        self._seen: dict[int, tuple[Any, Any]] = {id(value): ("known", value) for value in known}
        self.found_own = False
        """Whether any of the user's code was met."""
        self.unseen: set[str] = set()
        """What it uses that may change while the description does not."""

    def __call__(self, value: Any) -> Any:
        if type(value := _imported(value)) in PLAIN:
            return value
        if id(value) not in self._seen:
            self._seen[id(value)] = f"cycle to {getattr(type(value), '__name__', '')}", value
            self._seen[id(value)] = digest(self._contents(value)), value  # held, so that its id is not used again
        return {"is": self._seen[id(value)][0]}

    def members(self, cls: type) -> dict[str, Any]:
        """What the user wrote in a class, or patched into a library's, without its fields."""
        own, fields = self.is_own(cls), getattr(cls, "_fields", ())
        if dataclasses.is_dataclass(cls):
            fields = {field.name for field in dataclasses.fields(cls)}
        return {
            name: member
            for name, member in vars(cls).items()
            if name not in fields
            and (
                self.is_written(member)
                or _is_borrowed(member, cls)
                or (own and name not in _GENERATED and not _is_special(name))
            )
        }

    def is_own(self, value: Any) -> bool:
        module = value.__name__ if isinstance(value, ModuleType) else libraries.module_of(value)
        if module not in self._own:
            self._own[module] = libraries.package_of(module) in self._own_packages or not libraries.is_installed(module)
        return self._own[module]

    def is_written(self, member: Any) -> bool:
        """Whether it is the user's function, perhaps decorated, and not one that Python generated for them."""
        if not isinstance(member, FunctionType):
            if isinstance(member, type) or not (callable(member) or hasattr(type(member), "__get__")):
                return False
            inner = next((each for name in _HOLDERS if (each := _attribute(member, name)) is not None), None)
            return self.is_own(type(member)) or self.is_written(inner)
        if not self.is_own(member):
            return "__wrapped__" in member.__dict__ and self.is_written(member.__dict__["__wrapped__"])
        generated = member.__code__.co_qualname.startswith("__create_fn__") or "__annotate" in member.__name__
        return not generated and not libraries.module_of(member).startswith("namedtuple_")

    def _contents(self, value: Any) -> Any:
        if isinstance(value, ARRAYS):
            return self(np.asarray(value).tolist()) if value.dtype == object else describe(value)
        if type(value) in (tuple, list):
            return [type(value).__name__, *map(self, value)]
        if type(value) in (set, frozenset):
            return sorted(digest(self(item)) for item in value)
        if isinstance(value, bytes | complex | np.dtype | logging.Logger):
            return "logger" if isinstance(value, logging.Logger) else repr(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType) and self.is_own(value):
            return self._function(value)
        if callable(value) and libraries.is_importable(value) and not self.is_own(value):
            return self._named(libraries.public_name(value))
        return self._object(value)

    def _named(self, name: str) -> str:
        if libraries.reads_outside(name):
            self.unseen.add(name.removeprefix("builtins."))
        return name

    def _by_name(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self(values[name]) for name in sorted(values)}

    def _module(self, module: ModuleType) -> Any:
        if not self.is_own(module):
            return self._named(module.__name__)
        self.found_own = True
        return self._by_name({name: value for name, value in vars(module).items() if not _is_special(name)})

    def _class(self, cls: type) -> Any:
        if not self.is_own(cls):
            return [self._named(libraries.public_name(cls)), self._by_name(self.members(cls))]
        self.found_own = True
        if issubclass(cls, enum.Enum):
            methods = {name: member for name, member in vars(cls).items() if self.is_written(member)}
            return [[[member.name, self(member.value)] for member in cls], self._by_name(methods)]
        fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        defaults = [
            [f.name, *(self(each) for each in (f.default, f.default_factory) if each is not dataclasses.MISSING)]
            for f in fields
            if f.name not in _GENERATED
        ]
        return [[*map(self, cls.__bases__)], defaults, self._by_name(self.members(cls))]

    def _function(self, function: FunctionType) -> Any:
        self.found_own = True
        code, closure, read = function.__code__, closed_over(function), []
        for name, *attributes in syntax.names_read(code):
            scopes = [closure] if name in code.co_freevars else [function.__globals__, vars(builtins)]
            read += [[name, self._follow(scope[name], attributes)] for scope in scopes if name in scope][:1]
        for module, names in syntax.modules_imported(code):
            with contextlib.suppress(ImportError, TypeError):  # then it fails in the user's code too
                found = importlib.import_module(module, function.__globals__.get("__package__"))
                __import__(found.__name__, fromlist=names)
                read += [[name, self._follow(found, [name])] for name in names] or [[module, self(found)]]
        extras = self._by_name({name: value for name, value in vars(function).items() if name != "__signature__"})
        return [syntax.text_of(code), self(function.__defaults__), self(function.__kwdefaults__), read, extras]

    def _follow(self, value: Any, attributes: list[str]) -> Any:
        """Of a module, only what is read counts. A library's is known by the name that the user calls it."""
        if not isinstance(value := _imported(value), ModuleType) or not attributes:
            return self(value)
        inner = getattr(value, attributes[0], None)
        if self.is_own(value) or self.is_written(inner):
            return self._follow(inner, attributes[1:])
        return self._named(".".join([value.__name__, *attributes]))

    def _object(self, value: Any) -> Any:
        if isinstance(value, MethodType):
            return [self(value.__func__), self(value.__self__)]
        if isinstance(value, property):
            return self(value.fget)
        if isinstance(value, functools.partial | functools.partialmethod | functools.cached_property):
            return [self(getattr(value, name, None)) for name in ("func", "args", "keywords")]
        if isinstance(value, FunctionType) or (_attribute(value, "__wrapped__") and not self.is_own(type(value))):
            return self._made_by_library(value)
        if isinstance(value, enum.Enum):
            return [self(type(value)), value.name]
        kind = self(type(value))
        if dataclasses.is_dataclass(value):
            return [kind, self._by_name(self._state(value))]
        if isinstance(value, Mapping):
            items = [] if "environ" in type(value).__name__.lower() else value.items()
            extras = [self(getattr(value, name, None)) for name in ("default_factory", "__dict__") if items]
            return [kind, [[self(key), self(item)] for key, item in items], extras]
        try:  # any other object is what pickle would make it from
            recipe = copyreg.dispatch_table.get(type(value), lambda value: value.__reduce_ex__(4))(value)
            parts = [recipe] if isinstance(recipe, str) else recipe[1:]
            return [kind, [self(list(part) if isinstance(part, Iterator) else part) for part in parts]]
        except Exception:  # each class refuses in its own way
            self.unseen.add(type(value).__name__)
            return kind

    def _state(self, instance: Any) -> dict[str, Any]:
        """A library's dataclass may gain fields, so those at their defaults are left out."""
        fields = dataclasses.fields(instance)
        state = {field.name: getattr(instance, field.name, None) for field in fields} | getattr(
            instance, "__dict__", {}
        )
        if not self.is_own(type(instance)):
            for field in fields:
                value = state[field.name]
                if value is field.default or (type(value) in PLAIN and repr(value) == repr(field.default)):
                    del state[field.name]
        return {name: value for name, value in state.items() if name not in _GENERATED}

    def _made_by_library(self, function: Any) -> Any:
        """An optimiser, a schedule or a transformed function: what it was made from, but not how it is built."""
        held = getattr(function, "__dict__", {}) | (closed_over(function) if isinstance(function, FunctionType) else {})
        held = {name: item for name, item in held.items() if item is not None and item is not False}
        wrapped = _attribute(function, "__wrapped__")
        if wrapped is None:
            return [libraries.package_of(libraries.module_of(function)), function.__qualname__, self._by_name(held)]
        kept = (
            item for _, item in sorted(held.items()) if item is not wrapped and not (type(item) is tuple and not item)
        )
        kept = (item for item in kept if (is_data(item) and not isinstance(item, str)) or self.is_written(item))
        wrapper = function.__code__.co_name if isinstance(function, FunctionType) else None
        return [wrapper, self(wrapped), [*map(self, kept)]]


def _imported(value: Any) -> Any:
    """What a `lazy import` stands for. If that is missing, it fails in the user's code too."""
    if type(value) is getattr(types, "LazyImportType", None):
        with contextlib.suppress(ImportError):
            return value.resolve()
    return value


def _is_borrowed(member: Any, cls: type) -> bool:
    """Whether it is one of rljax's methods, put into another class."""
    ours = isinstance(member, FunctionType) and libraries.module_of(member).startswith("rljax.")
    return (
        ours and member.__qualname__.rpartition(".")[0] not in ("", cls.__qualname__) and "<" not in member.__qualname__
    )


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _attribute(value: Any, name: str) -> Any:
    """Without waking a `__getattr__`, which may answer to any name."""
    try:
        return object.__getattribute__(value, name)
    except AttributeError:
        return None
