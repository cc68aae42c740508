"""From a function of one run to a kernel for many, on the device at hand."""

import functools
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rljax.base.machine import cores
from rljax.compiler import lowering, source
from rljax.compiler.cpu import CpuKernel
from rljax.compiler.gpu import GpuKernel
from rljax.compiler.program import Unsupported
from rljax.compiler.source import Source

PLATFORMS, WIDEST = ("cpu", "cuda"), 32
_TILE_BYTES = 2**26  # of scratch for one thread; with larger tables, fewer runs go together
_SHORT_PROGRAM = 1600  # instructions; more lanes hide its latencies, where a longer one would run out of registers
Shapes = Sequence[jax.ShapeDtypeStruct]


class Kernel:
    """`function`, from arrays to a list of arrays, for many runs. Making one raises `Unsupported` if it cannot be done.

    The arguments that are a run's `own`, and all the results, get a leading axis. Without `in_step`, runs go one at a
    time, which compiles faster and suits a program that has no long loop. The first `updated` results take the memory
    of as many last arguments.
    """

    def __init__(
        self, function: Callable[..., Any], shapes: Shapes, own: Sequence[bool], in_step: bool = True, updated: int = 0
    ) -> None:
        self._program, self._in_step = lowering.program_of(function, shapes, own), in_step
        overwrites = tuple((len(shapes) - updated + k, k) for k in range(updated))
        self.source = functools.cache(functools.partial(source.write, self._program, overwrites))
        self.scratch_bytes = self.source(1).scratch_bytes
        """For one run."""
        self.results = [jax.ShapeDtypeStruct(var.shape, var.dtype) for var in self._program.results]

    def width(self, runs: int, threads: int) -> int:
        """How many runs share a CPU's vectors. Lanes are nearly free, but a core of its own is better."""
        lanes = WIDEST if self.source(1).text.count("\n") <= _SHORT_PROGRAM else WIDEST // 2
        most = min(lanes if self._in_step else 1, _TILE_BYTES // max(1, self.scratch_bytes))
        share = -(-runs // threads)
        return 1 if share < 3 or most < 4 else min(1 << (most.bit_length() - 1), max(8, 1 << (share - 1).bit_length()))

    def on(self, platform: str, runs: int, threads: int | None = None) -> Callable[..., list[jax.Array]]:
        """The call for `runs` runs, to be traced. A CPU uses all its cores, unless told how many `threads`."""
        threads = threads or cores()
        check_platform(platform)
        kernel: Any = GpuKernel(self.source(1))
        if platform == "cpu":
            kernel = CpuKernel(self._for_cpu(self.width(runs, threads)), threads)
        results = [jax.ShapeDtypeStruct((runs, *var.shape), var.dtype) for var in self.results]
        return lambda *arguments: kernel(arguments, results)

    def on_host(self, runs: int) -> Callable[..., list[np.ndarray]]:
        """The call for `runs` runs in the caller's thread, on NumPy's arrays. It needs nothing of XLA."""
        source = self._for_cpu(self.width(runs, 1))
        kernel, reused = CpuKernel(source, 1), {result: argument for argument, result in source.overwrites}
        overwritten = set(reused.values())

        def call(*arguments: Any) -> list[np.ndarray]:
            arrays = []
            for place, (argument, var) in enumerate(zip(arguments, self._program.arguments, strict=True)):
                array = np.require(argument, var.dtype, ["C", "W"] if place in overwritten else ["C"])
                arrays.append(array.reshape((runs,) * var.varying + var.shape))
            results = [
                arrays[reused[place]] if place in reused else np.empty((runs, *var.shape), var.dtype)
                for place, var in enumerate(self.results)
            ]
            kernel.run(arrays, results)
            return results

        return call

    def run_on_cpu(self, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray], width: int) -> None:
        CpuKernel(self._for_cpu(width), cores()).run([np.ascontiguousarray(array) for array in arguments], results)

    def _for_cpu(self, width: int) -> Source:
        return self.source(1, True) if width == 1 and self._in_step else self.source(width)

    def check_card(self, arguments: Sequence[np.ndarray], runs: int) -> list[np.ndarray]:
        """The results. It raises `Unsupported` unless the GPU gives just what the CPU gives."""
        expected = [np.empty((runs, *var.shape), var.dtype) for var in self.results]
        self.run_on_cpu(arguments, expected, 1)
        try:
            found = jax.device_get(jax.jit(self.on("cuda", runs))(*arguments))
        except Exception as error:  # XLA's compiler and the driver raise many kinds
            raise Unsupported(
                f"the GPU could not run its kernel ({str(error).strip().splitlines()[0][:200]})"
            ) from error
        if not all(np.array_equal(*pair, equal_nan=True) for pair in zip(found, expected, strict=True)):
            raise Unsupported("the GPU's kernel did not give the CPU's results")
        return expected


def check_platform(platform: str) -> None:
    if platform not in PLATFORMS:
        raise Unsupported(f"there is no kernel for a {platform.upper()}")


def check_trial() -> None:
    """`Kernel.check_card` on a small program, for callers that have no real input."""

    def trial(seed: jax.Array) -> list[jax.Array]:
        def step(time: jax.Array, table: jax.Array) -> jax.Array:
            row, noise = (time * 7 + seed) % 40, jax.random.normal(jax.random.key(seed + time), dtype=jnp.float32)
            return table.at[row].add(jnp.exp(noise - table[row + 1].max()) / 3)

        return [lax.fori_loop(0, 100 + seed, step, jnp.zeros((41, 4), jnp.float32))]

    Kernel(trial, [jax.ShapeDtypeStruct((), np.int32)], [True]).check_card([np.arange(70, dtype=np.int32)], 70)


@functools.cache
def card_is_trusted() -> bool:
    try:
        with ThreadPoolExecutor(1) as apart:  # from whatever the caller is tracing
            apart.submit(check_trial).result()
    except Unsupported as reason:
        warnings.warn(f"rljax uses XLA in place of its kernels, as {reason}", stacklevel=1)
        return False
    return True
