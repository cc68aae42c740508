"""The order in which tables are read and changed. A kernel finds a good one by itself, and XLA has to be told."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from rljax.compiler.xla import hints


def gather(table: jax.Array, index: tuple[jax.Array, ...]) -> jax.Array:
    """`table[index]`, clamped. Under `vmap`, XLA would fetch a row again for each use of one of its entries."""
    return hints.once_if_batched(table.at[index].get(mode="clip"))


def reads_first[Update: Callable[..., Any]](update: Update) -> Update:
    """`update`, made to finish with the old tables before it changes any. XLA would otherwise copy them each step."""

    @functools.wraps(update)
    def in_order(*arguments: Any, **options: Any) -> Any:
        traced, shapes = jax.make_jaxpr(lambda: update(*arguments, **options), return_shape=True)()
        jaxpr: Any = traced.jaxpr
        tables = {result.shape for result in jax.tree.leaves(shapes) if result.shape}
        known = dict(zip(jaxpr.constvars, traced.consts, strict=True))
        early, late, changed = list[Any](), list[Any](), set[Any]()
        for equation in jaxpr.eqns:
            writes = any(var.aval.shape in tables for var in equation.outvars)
            is_late = writes or not changed.isdisjoint(_variables(equation.invars))
            (late if is_late else early).append(equation)
            changed.update(equation.outvars if is_late else ())
        wanted = _variables([*(atom for equation in late for atom in equation.invars), *jaxpr.outvars])
        read = [var for var in wanted if var not in changed and var.aval.shape not in tables]
        values = hints.all_at_once(_evaluated(jaxpr, early, known, read), max(map(math.prod, tables), default=0))
        known |= zip(read, values, strict=True)
        return jax.tree.unflatten(jax.tree.structure(shapes), _evaluated(jaxpr, late, known, jaxpr.outvars))

    return jax.jit(in_order, inline=True)  # type: ignore[return-value]


def _variables(atoms: Any) -> list[Any]:
    return list(dict.fromkeys(atom for atom in atoms if not isinstance(atom, core.Literal)))


def _evaluated(jaxpr: Any, equations: list[Any], known: dict[Any, Any], results: Any) -> list[Any]:
    part = jaxpr.replace(constvars=list(known), eqns=equations, outvars=results)
    return jax.core.eval_jaxpr(part, list(known.values()))
