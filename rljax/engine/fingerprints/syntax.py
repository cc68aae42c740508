"""One function's own text, in a form that comments, layout, the names of locals and Python's version do not change."""

import __future__

import ast
import contextlib
import copy
import dis
import functools
import linecache
import sys
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_COSMETIC = ("annotation", "returns", "type_comment", "type_params", "kind", "ctx", "simple", "is_lazy")


def text_of(code: CodeType) -> Any:
    """Its syntax tree as JSON; or its bytecode, if the source is gone or is no longer what was loaded."""
    linecache.checkcache(code.co_filename)
    return _text(code, "".join(linecache.getlines(code.co_filename)))


def names_read(code: CodeType) -> list[tuple[str, ...]]:
    """The variables that it may read from outside, each with the attributes that follow, as ("jnp", "where")."""
    chains: list[list[str]] = []
    for inner in _nested(code):
        following = False
        for step in dis.get_instructions(inner):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") or (
                step.opname in ("LOAD_DEREF", "LOAD_FROM_DICT_OR_DEREF") and step.argval in code.co_freevars
            ):
                chains.append([step.argval])
                following = True
            elif following and step.opname == "LOAD_ATTR":
                chains[-1].append(step.argval)
            elif step.opname != "EXTENDED_ARG":
                following = False
    return sorted({tuple(chain) for chain in chains if chain[0] != "__class__"})


def modules_imported(code: CodeType) -> list[tuple[str, tuple[str, ...]]]:
    """The import statements in its body: each module, with a dot for each level up, and the names taken from it."""
    found = []
    for inner in _nested(code):
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                found.append(("." * level.argval + step.argval, names.argval or ()))
    return found


@functools.lru_cache(1024)
def _text(code: CodeType, source: str) -> Any:
    with contextlib.suppress(SyntaxError, ValueError):
        flags = code.co_flags & __future__.annotations.compiler_flag
        if code in _compiled(source, flags) and (node := _find(code, _parsed(source))):
            return _normalised(node, code)
    return [sys.implementation.cache_tag, _bytecode(code)]


@functools.lru_cache(32)
def _parsed(source: str) -> ast.Module:
    return ast.parse(source)


@functools.lru_cache(32)
def _compiled(source: str, flags: int) -> set[CodeType]:
    """All the code that `source` gives. A notebook compiles each statement alone, which gives other bytecode."""
    found: set[CodeType] = set()
    for body in (_parsed(source).body, *([statement] for statement in _parsed(source).body)):
        with contextlib.suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
            found.update(_nested(compile(ast.Module(body, []), "", "exec", flags, dont_inherit=True)))
    return found


def _find(code: CodeType, tree: ast.Module) -> _Function | None:
    def first_line(node: Any) -> int:
        return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))

    def fit(node: Any) -> tuple[int, int]:
        """Of the lambdas on one line, it is the innermost whose body holds its instructions."""
        body = node.body if isinstance(node, ast.Lambda) else node
        begin, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        return sum(begin <= (a, c) and (b, d) <= end for a, b, c, d in spans), node.col_offset

    spans = [span for span in code.co_positions() if None not in span]
    functions = (node for node in ast.walk(tree) if isinstance(node, _Function))
    named = (node for node in functions if getattr(node, "name", "<lambda>") == code.co_name)
    return max((node for node in named if first_line(node) == code.co_firstlineno), key=fit, default=None)


def _normalised(function: _Function, code: CodeType) -> Any:
    """Parameters keep their names, since a caller may use them. Defaults are known by their values instead."""
    arguments = copy.copy(function.args)
    arguments.defaults, arguments.kw_defaults = [], []
    nodes = list(ast.walk(function))
    local = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    local -= {node.arg for node in nodes if isinstance(node, ast.arg)} | {chain[0] for chain in names_read(code)}
    if any(isinstance(node, ast.ClassDef | ast.Global | ast.Nonlocal) for node in nodes):
        local = set()
    numbers: dict[str, int] = {}

    def plain(node: Any) -> Any:
        if isinstance(node, list):
            return [plain(each) for each in node if not _is_docstring(each)]
        if isinstance(node, ast.Name) and node.id in local:
            return numbers.setdefault(node.id, len(numbers))
        if not isinstance(node, ast.AST):
            return repr(node)
        fields = ((name, value) for name, value in ast.iter_fields(node) if name not in _COSMETIC)
        return [type(node).__name__, {name: plain(value) for name, value in fields if value not in (None, [])}]

    return plain([arguments, getattr(function, "decorator_list", []), function.body])


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _bytecode(value: Any) -> Any:
    if isinstance(value, CodeType):
        parameters = value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
        return [value.co_code.hex(), parameters, value.co_names, value.co_freevars, [*map(_bytecode, value.co_consts)]]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
