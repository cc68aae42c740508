"""What the engine does to one run, compiled for a block of `[tiles, width]` runs: as kernels, or by XLA.

The runs of a tile share their tick. Tiles go one after another, or one to a device.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from rljax.base.trees import Arrays
from rljax.compiler import device
from rljax.compiler.kernels import Kernel, check_platform, check_trial
from rljax.compiler.program import Unsupported
from rljax.compiler.xla.hints import compiler_options
from rljax.engine.execute.stages import Inputs, Stages

NAMES = ("advance", "start", "measure")
_DEVICES = "devices"
_TRACING_OPTIONS = "enable_x64 default_matmul_precision numpy_dtype_promotion default_prng_impl threefry_partitionable"


class Shape(NamedTuple):
    tiles: int
    width: int


@dataclass(frozen=True)
class Layout:
    """All that a group's programs depend on. Sweeps that differ only in their values have equal layouts."""

    stages: Stages
    structure: Any
    """Of `Inputs`."""
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    """Of one run's `Inputs`."""
    shared: tuple[bool, ...]
    budget_structure: Any
    budget_leaves: tuple[jax.ShapeDtypeStruct, ...]
    options: tuple[Any, ...] = field(
        default_factory=lambda: tuple(getattr(jax.config, f"jax_{name}") for name in _TRACING_OPTIONS.split())
    )
    """JAX's own, which change what is traced."""

    @property
    def budget(self) -> Any:
        return jax.tree.unflatten(self.budget_structure, self.budget_leaves)

    def split(self, leaves: Any) -> tuple[list[Any], list[Any]]:
        """The leaves that all runs share, and the others."""
        pairs = list(zip(leaves, self.shared, strict=True))
        return [leaf for leaf, shared in pairs if shared], [leaf for leaf, shared in pairs if not shared]

    def joined(self, shared: list[Any], own: list[Any]) -> Inputs:
        sources = {True: iter(shared), False: iter(own)}
        return jax.tree.unflatten(self.structure, [next(sources[is_shared]) for is_shared in self.shared])


@functools.lru_cache(maxsize=256)
def shapes_of_one_run(layout: Layout) -> tuple[Arrays, Arrays]:
    """Of its state and of its outputs. Tracing them brings out any mistake in a user's agent or network."""
    inputs = jax.tree.unflatten(layout.structure, layout.leaves)
    state = jax.eval_shape(layout.stages.start, inputs, layout.budget)
    return state, jax.eval_shape(layout.stages.measure, inputs, layout.budget, state)


def _one_run(layout: Layout, name: str) -> tuple[Callable[..., Any], Any, tuple[Any, ...]]:
    """A program for one run, and the shapes of its arguments: what the runs of a tile share, and each run's own."""

    def function(common: Any, own: Any, *state: Any) -> Any:
        shared, budget, *counts = common
        return getattr(layout.stages, name)(layout.joined(shared, own), budget, *state, *counts)

    (shared, own), count = layout.split(layout.leaves), jax.ShapeDtypeStruct((), np.int32)
    counts = (count, count) if name == "advance" else ()
    return (
        function,
        (shared, layout.budget, *counts),
        (own,) if name == "start" else (own, shapes_of_one_run(layout)[0]),
    )


class StageKernel(NamedTuple):
    kernel: Kernel
    results: Any
    """Their structure."""


@functools.lru_cache(maxsize=256)
def kernel(layout: Layout, name: str, platform: str) -> StageKernel | str:
    """A stage as a kernel, or why it cannot be one."""
    function, common, own = _one_run(layout, name)
    shapes, structure = jax.tree.flatten((common, *own))
    found = []

    def flat(*leaves: jax.Array) -> list[jax.Array]:
        results, result_structure = jax.tree.flatten(function(*jax.tree.unflatten(structure, leaves)))
        found.append(result_structure)
        return results

    shared, advances = len(jax.tree.leaves(common)), name == "advance"
    is_own = [place >= shared for place in range(len(shapes))]
    try:
        check_platform(platform)
        made = Kernel(flat, shapes, is_own, in_step=advances, updated=len(own[-1]) if advances else 0)
    except Unsupported as reason:
        return str(reason)
    return StageKernel(made, found[0])


def check_card(layout: Layout, common: tuple[Any, Any], own: list[Any], runs: int) -> None:
    """Take some runs a segment on, on the GPU and on the CPU. Any error or difference raises `Unsupported`."""
    state = None
    for name, counts in (("start", ()), ("advance", (np.int32(0), np.int32(1))), ("measure", ())):
        if isinstance(made := kernel(layout, name, "cuda"), StageKernel):
            found = made.kernel.check_card(jax.tree.leaves(((*common, *counts), own, state)), runs)
            results = jax.tree.unflatten(made.results, found)
            state = results[0] if name == "advance" else results
        elif name == "start":  # so there is no state to try the others on
            return check_trial()


class Program(NamedTuple):
    call: Callable[..., Any]
    """It takes (common, *own): what all runs share, and what has the block's leading axes."""
    temporary_bytes: int
    """What XLA takes on each device, beside the arguments and the results."""


@functools.lru_cache(maxsize=256)
def prepared(layout: Layout, shape: Shape, name: str, by_kernel: bool) -> Callable[[], Program]:
    """Traces in the caller's thread, where the caller's `with` settings hold. What it gives compiles, in any thread."""
    made = kernel(layout, name, device.platform()) if by_kernel else ""
    if isinstance(made, StageKernel) and device.platform() == "cpu" and shape.tiles == 1:
        # XLA would only pass the call on, at a tenth of a second to compile and a millisecond a call.
        program = Program(_of_block(name, _on_trees(made.kernel.on_host(shape.width), made.results)), 0)
        return lambda: program
    return functools.cache(functools.partial(_compiled, traced(layout, shape, name, made).lower()))


def _compiled(lowered: jax.stages.Lowered) -> Program:
    executable = lowered.compile(compiler_options())
    analysis = executable.memory_analysis()
    return Program(executable, analysis.temp_size_in_bytes if analysis else 0)


def traced(layout: Layout, shape: Shape, name: str, made: StageKernel | str) -> Any:
    """A stage for XLA: a call of the kernel that was `made` of it, if one was."""
    function, common, own = _one_run(layout, name)
    own = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((*shape, *leaf.shape), leaf.dtype), own)
    if isinstance(made, str):
        runs = _across(function, shape.width, (None, *(0 for _ in own)), 0)
    else:
        runs = _on_trees(made.kernel.on(device.platform(), shape.width, threads=1), made.results)
    if name != "advance":
        return jax.jit(_of_block(name, runs)).trace(common, *own)
    ticks = jax.ShapeDtypeStruct((shape.tiles,), np.int32)
    return jax.jit(_of_block(name, runs), donate_argnums=2).trace(common[:3], *own, ticks)


def _on_trees(call: Callable[..., Any], results: Any) -> Callable[..., Any]:
    return lambda *arguments: jax.tree.unflatten(results, call(*jax.tree.leaves(arguments)))


def _of_block(name: str, runs: Callable[..., Any]) -> Callable[..., Any]:
    """From the program for the `runs` of one tile."""

    def advance(common: Any, own: Any, state: Arrays, tick: jax.Array) -> tuple[Arrays, jax.Array, jax.Array]:
        shared, budget, segments = common
        state, ticks, more, wrong = runs((shared, budget, tick, segments), own, state)
        return state, ticks.max(), more.any() & ~wrong.any()

    return _over_tiles(advance if name == "advance" else runs)


def _across(function: Callable[..., Any], width: int, in_axes: Any, out_axes: Any) -> Callable[..., Any]:
    """`jax.vmap`, except that a batch of one runs unbatched, which compiles to better code."""
    if width > 1:
        return jax.vmap(function, in_axes, out_axes)

    def where_batched(change: Callable[[Any], Any], axes: Any, tree: Any) -> Any:
        def subtree(axis: int | None, part: Any) -> Any:
            return part if axis is None else jax.tree.map(change, part)

        return jax.tree.map(subtree, axes, tree, is_leaf=lambda axis: axis is None)

    def single(*arguments: Any) -> Any:
        result = function(*where_batched(lambda leaf: leaf[0], in_axes, arguments))
        return where_batched(lambda leaf: leaf[None] if hasattr(leaf, "shape") else jnp.array([leaf]), out_axes, result)

    return single


def _over_tiles(tile: Callable[..., Any]) -> Callable[..., Any]:
    def on_one_device(common: Any, own: Any) -> Any:
        if len(jax.tree.leaves(own)[0]) == 1:
            return _across(tile, 1, (None, *(0 for _ in own)), 0)(common, *own)
        return lax.map(lambda own: tile(common, *own), own)

    devices, function = jax.local_devices(), on_one_device
    if len(devices) > 1:
        mesh, split = Mesh(np.array(devices), (_DEVICES,)), PartitionSpec(_DEVICES)
        function = jax.shard_map(
            function, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False
        )
    return lambda common, *own: function(common, own)
