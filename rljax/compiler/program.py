"""One run's StableHLO as plain Python: calls inlined, dead code dropped, and reads put before the writes they fear."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rljax.compiler.lanes import ANY_LANE

_DTYPES = {"i1": "bool", "f32": "float32", "f64": "float64"}
_DTYPES |= {f"{sign}i{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_DIMENSION_NUMBERS = {
    "dimension_numbers": stablehlo.GatherDimensionNumbers,
    "scatter_dimension_numbers": stablehlo.ScatterDimensionNumbers,
    "dot_dimension_numbers": stablehlo.DotDimensionNumbers,
}
_WRITERS = ("scatter", "dynamic_update_slice", "while", "case")
_MOST_ELEMENTS = 2**30  # so that 32 bits index any array, with room to spare
SMALL = 16
"""An array of up to this many elements lives in registers."""


class Unsupported(Exception):
    """The kernel does not suit or cover this program. The message says why, in a few words."""


@dataclass(eq=False)
class Var:
    shape: tuple[int, ...]
    dtype: np.dtype
    varying: bool = False
    """Whether it can differ between runs."""
    always: int | None = None
    """For flags or whole numbers that are all the same constant."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def large(self) -> bool:
        return self.size > SMALL


@dataclass(eq=False)
class Op:
    name: str
    operands: list[Var]
    results: list[Var]
    attributes: dict[str, Any]
    regions: list["Region"] = field(default_factory=list)

    @cached_property
    def uses(self) -> set[Var]:
        """Its operands, and what its regions take from outside."""
        return set(self.operands).union(*(region.captured for region in self.regions))


@dataclass(eq=False)
class Region:
    arguments: list[Var]
    ops: list[Op]
    results: list[Var]

    @cached_property
    def needs(self) -> set[Var]:
        return set(self.results).union(*(op.uses for op in self.ops))

    @cached_property
    def captured(self) -> set[Var]:
        return self.needs - {*self.arguments, *(result for op in self.ops for result in op.results)}

    @cached_property
    def last_uses(self) -> dict[Op, list[Var]]:
        """What is no longer needed after each operation."""
        needed, found = set(self.results), {}
        for op in reversed(self.ops):
            found[op] = [var for var in op.uses if var not in needed]
            needed |= op.uses
        return found

    @cached_property
    def works_on_tables(self) -> bool:
        return any((op.regions and op.name in _WRITERS) or any(var.large for var in op.results) for op in self.ops)


def parse(module: Any, own: list[bool], hoisted: Sequence[np.ndarray] = ()) -> Region:
    """The main function. Its first arguments are the `hoisted` constants; the others may be a run's `own`."""
    functions = {op.name.value: op for op in module.body.operations if op.operation.name == "func.func"}
    whole = _region(functions["main"].regions[0], functions, {})
    if len(whole.arguments) != len(hoisted) + len(own):
        raise Unsupported("this JAX passes it arguments that rljax does not know")
    constants = [
        Op("constant", [], [var], {"value": array}) for var, array in zip(whole.arguments, hoisted, strict=False)
    ]
    main = Region(whole.arguments[len(hoisted) :], [*constants, *whole.ops], whole.results)
    for argument, varying in zip(main.arguments, own, strict=True):
        argument.varying = varying
    _mark_varying(main)
    return main


def _var(value: Any) -> Var:
    kind = value.type
    name = _DTYPES.get(str(kind.element_type)) if isinstance(kind, ir.RankedTensorType) else None
    if name is None:
        raise Unsupported(f"it has values of type {getattr(kind, 'element_type', kind)}")
    if math.prod(kind.shape) > _MOST_ELEMENTS:
        raise Unsupported(f"it has an array of over {_MOST_ELEMENTS:,} elements")
    return Var(tuple(kind.shape), np.dtype(name))


def _region(source: Any, functions: dict[str, Any], known: dict[Any, Var]) -> Region:
    arguments, ops = list(map(_var, source.blocks[0].arguments)), list[Op]()
    results = _inline(source, arguments, functions, known, ops)
    return Region(arguments, _reads_first(needed_for(ops, results)), results)


def needed_for(ops: list[Op], results: list[Var]) -> list[Op]:
    needed, kept = set(results), []
    for op in reversed(ops):
        if not needed.isdisjoint(op.results):
            kept.append(op)
            needed |= op.uses
    return kept[::-1]


def _inline(
    source: Any, given: list[Var], functions: dict[str, Any], known: dict[Any, Var], ops: list[Op]
) -> list[Var]:
    """Add a block's operations to `ops`, and give its results."""
    block = source.blocks[0]
    known.update(zip(block.arguments, given, strict=True))
    for view in block.operations:
        op = view.operation
        name, operands = op.name.partition(".")[2], [known[operand] for operand in op.operands]
        if name == "return":
            return operands
        if name == "call":
            results = _inline(functions[op.attributes["callee"].value].regions[0], operands, functions, {}, ops)
        elif name == "optimization_barrier" or (name == "convert" and op.operands[0].type == op.results[0].type):
            results = operands
        elif name == "select" and operands[0].always is not None:
            results = [operands[1 if operands[0].always else 2]]
        elif name == "case" and (operands[0].always is not None or len(op.regions) == 1):
            number = operands[0].always or 0
            results = _inline(op.regions[number if 0 <= number < len(op.regions) else -1], [], functions, known, ops)
        elif name == "composite" and op.attributes["name"].value == ANY_LANE:
            results = [_var(op.result)]
            ops.append(Op("any_lane", operands, results, {}))
        elif name == "custom_call":
            raise Unsupported(f"it calls {op.attributes['call_target_name'].value}")
        else:
            results = list(map(_var, op.results))
            attributes = {key: _attribute(key, op.attributes[key], results) for key in op.attributes}
            regions = [_region(region, functions, known) for region in op.regions]
            if name == "broadcast_in_dim":
                results[0].always = operands[0].always
            elif name == "constant" and results[0].dtype.kind != "f" and not results[0].shape:
                results[0].always = int(attributes["value"])
            ops.append(Op(name, operands, results, attributes, regions))
        known.update(zip(op.results, results, strict=True))
    raise AssertionError("a block ends with a return")


def _attribute(key: str, attribute: Any, results: list[Var]) -> Any:
    if key in _DIMENSION_NUMBERS:
        numbers = _DIMENSION_NUMBERS[key](attribute)
        names = (name for name in dir(numbers) if name.endswith(("_dims", "_dimensions", "_dim", "_map")))
        return {name: getattr(numbers, name) for name in names}
    if isinstance(attribute, ir.DenseElementsAttr):
        return np.broadcast_to(_elements(attribute), ir.ShapedType(attribute.type).shape)
    if isinstance(attribute, ir.DenseI64ArrayAttr):
        return tuple(attribute)
    if key in ("comparison_direction", "compare_type"):
        return str(attribute).rstrip(">").split()[-1].lower()
    return attribute.value if isinstance(attribute, ir.IntegerAttr) else None


def _elements(attribute: Any) -> np.ndarray:
    dtype = _DTYPES[str(attribute.type.element_type)]
    if attribute.is_splat:
        value = attribute.get_splat_value().value
        return np.array(value % 2**64, np.uint64).astype(dtype) if isinstance(value, int) else np.array(value, dtype)
    values = list(attribute) if dtype == "bool" else attribute  # the binding packs flags into bits
    return np.array(values, dtype).reshape(attribute.type.shape)


def _reads_first(ops: list[Op]) -> list[Op]:
    """`ops`, with each write to a table after all those reads of the old table that do not need the new one."""
    maker = {result: op for op in ops for result in op.results}
    readers, ancestors = defaultdict[Var, list[Op]](list), dict[Op, int]()
    for number, op in enumerate(ops):
        ancestors[op] = 1 << number
        for var in op.uses:
            ancestors[op] |= ancestors[maker[var]] if var in maker else 0
            readers[var].append(op)
    bit = {op: 1 << number for number, op in enumerate(ops)}
    ordered, done = [], 0
    for op in ops:
        tables = (
            [var for var in op.uses if var.large] if op.name in _WRITERS and any(r.large for r in op.results) else []
        )
        waiting = 0
        for reader in itertools.chain.from_iterable(readers[table] for table in tables):
            if not ancestors[reader] & bit[op] and not any(result.large for result in reader.results):
                waiting |= ancestors[reader]
        for each in [*(other for other in (ops if waiting & ~done else ()) if waiting & bit[other]), op]:
            if not done & bit[each]:
                ordered.append(each)
                done |= bit[each]
    return ordered


def _mark_varying(region: Region) -> None:
    for op in region.ops:
        if op.name == "while":
            _mark_loop(op)
            continue
        if op.name == "case":
            for branch in op.regions:
                _mark_varying(branch)
            for result, *choices in zip(op.results, *(branch.results for branch in op.regions), strict=True):
                result.varying = any(var.varying for var in (*op.operands, *choices))
            continue
        varying = op.name != "any_lane" and any(var.varying for var in op.uses)
        for var in op.results:
            var.varying = varying


def _mark_loop(op: Op) -> None:
    test, body = op.regions
    flags = None
    wanted = [operand.varying for operand in op.operands]
    while flags != wanted:
        flags = wanted
        for varying, *same in zip(flags, test.arguments, body.arguments, op.results, strict=True):
            for var in same:
                var.varying = varying
        _mark_varying(test)
        _mark_varying(body)
        changes = zip(flags, body.arguments, body.results, strict=True)
        wanted = [flag or new.varying or (new is not old and test.results[0].varying) for flag, old, new in changes]
