"""`fused_vmap`: a JAX primitive that gathers every `vmap` round it, and becomes one kernel when it is compiled."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import batching, mlir

from rljax.base.trees import is_key
from rljax.compiler.kernels import Kernel, card_is_trusted
from rljax.compiler.program import Unsupported


def fused_vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`jax.vmap` for a loop of small steps: the whole of `function` becomes one kernel, on all cores or on a GPU.

    Call it under `jit`. What the kernel does not cover, such as a matrix product or a derivative, goes through XLA.
    """
    if None not in jax.tree.leaves(out_axes, _is_none):
        return jax.vmap(fused(function), in_axes, out_axes)

    def call(*arguments: Any, **options: Any) -> Any:
        """All of a kernel's results have a batch axis, so XLA works out those that should not."""
        axes = jax.tree.map(lambda axis: axis or 0, out_axes, is_leaf=_is_none)
        plain = jax.vmap(function, in_axes, out_axes)(*arguments, **options)
        batched = jax.vmap(fused(function), in_axes, axes)(*arguments, **options)
        return jax.tree.map(lambda axis, *both: both[axis is not None], out_axes, plain, batched, is_leaf=_is_none)

    return call


def _is_none(axis: Any) -> bool:
    return axis is None


def fused(function: Callable[..., Any], in_step: bool = True) -> Callable[..., Any]:
    """`function` as a kernel, for one run or under any number of `vmap`s. See `Kernel` for `in_step`."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return function(*arguments, **options)
        closed, shapes = jax.make_jaxpr(lambda: function(*arguments, **options), return_shape=True)()
        inputs, outputs = list(closed.consts), list(closed.out_avals)
        if closed.effects or not outputs:
            return jax.tree.unflatten(jax.tree.structure(shapes), core.jaxpr_as_fun(closed)())
        input_types = [jax.typeof(each) for each in inputs]

        def on_plain_arrays(*arrays: jax.Array) -> list[jax.Array]:
            return _plain(jax.core.eval_jaxpr(closed.jaxpr, _typed(arrays, input_types)))

        arrays = _plain(inputs)
        run = _Run(on_plain_arrays, _shapes(arrays), _shapes(jax.eval_shape(_plain, jax.tree.leaves(shapes))), in_step)
        return jax.tree.unflatten(jax.tree.structure(shapes), _typed(_differentiable(run)(*arrays), outputs))

    return call


@dataclass(frozen=True, eq=False)
class _Run:
    function: Callable[..., list[jax.Array]]
    arguments: list[jax.ShapeDtypeStruct]
    results: list[jax.ShapeDtypeStruct]
    in_step: bool

    def __repr__(self) -> str:
        return "run"


def _plain(arrays: Any) -> list[jax.Array]:
    return [jax.random.key_data(array) if is_key(array) else array for array in arrays]


def _typed(arrays: Any, types: Any) -> list[jax.Array]:
    pairs = zip(arrays, types, strict=True)
    return [jax.random.wrap_key_data(array, dtype=like.dtype) if is_key(like) else array for array, like in pairs]


def _shapes(arrays: Any) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(jnp.shape(array), jnp.result_type(array)) for array in arrays]


def _differentiable(run: _Run) -> Callable[..., list[jax.Array]]:
    @jax.custom_jvp
    def one(*arrays: jax.Array) -> list[jax.Array]:
        return [result[0] for result in _primitive.bind(*arrays, run=run, own=(False,) * len(arrays), runs=1)]

    one.defjvp(lambda primals, tangents: jax.jvp(run.function, primals, tangents))
    return one


_primitive = core.Primitive("fused_vmap")
"""Its `own` operands, and all its results, have a leading axis of `runs`."""
_primitive.multiple_results = True


@_primitive.def_impl
def _eagerly(*arrays: jax.Array, **parameters: Any) -> list[jax.Array]:
    return jax.jit(functools.partial(_primitive.bind, **parameters))(*arrays)


@_primitive.def_abstract_eval
def _result_types(*types: Any, run: _Run, own: tuple[bool, ...], runs: int) -> list[Any]:
    return [jax.core.ShapedArray((runs, *result.shape), result.dtype) for result in run.results]


def _batched(arrays: Any, axes: Any, *, run: _Run, own: tuple[bool, ...], runs: int) -> tuple[list[Any], list[int]]:
    size = next(array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None)

    def joined(array: jax.Array, axis: int | None, is_own: bool, one: jax.ShapeDtypeStruct) -> jax.Array:
        if axis is None and not is_own:
            return array
        array = jnp.expand_dims(array, 0) if axis is None else jnp.moveaxis(array, axis, 0)
        array = array if is_own else jnp.expand_dims(array, 1)
        return jnp.broadcast_to(array, (size, runs, *one.shape)).reshape(size * runs, *one.shape)

    now_own = tuple(is_own or axis is not None for is_own, axis in zip(own, axes, strict=True))
    results = _primitive.bind(*map(joined, arrays, axes, own, run.arguments), run=run, own=now_own, runs=size * runs)
    return [result.reshape(size, runs, *result.shape[1:]) for result in results], [0] * len(results)


def _lowered(context: Any, *operands: Any, run: _Run, own: tuple[bool, ...], runs: int) -> Any:
    platforms, devices = (
        context.module_context.platforms,
        getattr(context.module_context.axis_context, "num_devices", 1),
    )
    try:
        if len(platforms) > 1 or devices > 1 or runs == 0 or (platforms[0] == "cuda" and not card_is_trusted()):
            raise Unsupported("XLA cannot split a kernel over devices or platforms")
        call = Kernel(run.function, run.arguments, own, run.in_step).on(platforms[0], runs)
    except Unsupported:
        call = jax.vmap(run.function, [0 if is_own else None for is_own in own], axis_size=runs)
        if runs == 1:
            call = functools.partial(_alone, run, own)
    return mlir.lower_fun(call, multiple_results=True)(context, *operands)


def _alone(run: _Run, own: tuple[bool, ...], *arrays: jax.Array) -> list[jax.Array]:
    results = run.function(*(array[0] if is_own else array for array, is_own in zip(arrays, own, strict=True)))
    return [jnp.expand_dims(result, 0) for result in results]


batching.primitive_batchers[_primitive] = _batched
mlir.register_lowering(_primitive, _lowered)
