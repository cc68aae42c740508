"""What a function computes, as a hash of the operations that JAX traces on the way to its outputs."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from rljax.engine.fingerprints.data import describe, digest, without_addresses

# For each operation, the number that changes nothing, and the places where it may stand.
_NEUTRAL = {"add": (0, (0, 1)), "sub": (0, (1,)), "mul": (1, (0, 1)), "div": (1, (1,))}


def computed(function: Callable[..., Any], arguments: Sequence[Any], hidden: str) -> str:
    """Names, unused values, adding 0 and multiplying by 1 do not count. `hidden` stands for any callback's code."""
    program, outputs = jax.make_jaxpr(function, return_shape=True)(*arguments)
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(outputs)]
    return digest([paths, _program(program, hidden)])


def _program(program: Any, hidden: str) -> list[Any]:
    jaxpr = getattr(program, "jaxpr", program)
    names = {var: f"input {place} {_type(var)}" for place, var in enumerate(jaxpr.invars)}
    names |= {var: f"constant {place}" for place, var in enumerate(jaxpr.constvars)}
    names |= {var: describe(_array(x)) for var, x in zip(jaxpr.constvars, getattr(program, "consts", ()), strict=False)}

    def name(atom: Any) -> str:
        return describe(np.asarray(atom.val, atom.aval.dtype)) if hasattr(atom, "val") else names[atom]

    effects = []
    for equation in jaxpr.eqns:
        operation = equation.primitive.name
        if (same := _passed_through(equation)) is not None:
            names[equation.outvars[0]] = name(same)
            continue
        options = {key: _option(value, hidden) for key, value in equation.params.items() if key != "name"}
        step = digest([operation, [*map(name, equation.invars)], options, hidden if "callback" in operation else None])
        names |= {var: f"{step} {place} {_type(var)}" for place, var in enumerate(equation.outvars)}
        if equation.effects and not operation.startswith("debug"):
            effects.append(step)
    return [*map(name, jaxpr.outvars), effects]


def _passed_through(equation: Any) -> Any:
    """The operand that comes out unchanged, if there is one."""
    neutral, places = _NEUTRAL.get(equation.primitive.name, (None, ()))
    for place in places:
        constant, other = equation.invars[place], equation.invars[1 - place]
        if hasattr(constant, "val") and np.all(constant.val == neutral) and _type(other) == _type(equation.outvars[0]):
            return other
    return None


def _option(value: Any, hidden: str) -> Any:
    if hasattr(getattr(value, "jaxpr", value), "eqns"):
        return _program(value, hidden)
    if isinstance(value, tuple | list):
        return [_option(item, hidden) for item in value]
    if isinstance(value, np.ndarray | jax.Array | set | frozenset):
        return describe(value)
    # Rules of derivatives have already been applied; they and the trees' own data would only bring in names.
    ignored = hasattr(value, "call_wrapped") or isinstance(value, jax.tree_util.PyTreeDef)
    return None if ignored or (callable(value) and not isinstance(value, type)) else without_addresses(repr(value))


def _array(value: Any) -> Any:
    return value if isinstance(value, jax.Array) else np.asarray(value)


def _type(atom: Any) -> str:
    return f"{getattr(atom.aval, 'dtype', '')}{getattr(atom.aval, 'shape', '')}"
