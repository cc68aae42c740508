"""How many runs go together: for speed, and to fit in memory."""

import jax

from rljax.base.errors import UsageError
from rljax.base.sizes import format_bytes
from rljax.base.trees import Arrays, byte_size
from rljax.compiler import device
from rljax.compiler.kernels import WIDEST
from rljax.engine.execute.programs import Shape

_BLOCK_RUNS, _BLOCK_BYTES = 1024, 2**23  # enough runs to hide the cost of a call, and few enough to copy quickly
_XLA_TILE = 256  # runs whose tables stay in cache, and that make up for launching each operation


def block_shape(runs: int, state: Arrays, run_bytes: int, memory: int, by_kernel: bool, alone: bool) -> Shape:
    """The shape of equal blocks that cover `runs` with little to spare. Each fits a worker's share of `memory`.

    On a CPU, runs go `alone` if they multiply matrices: XLA rounds a product differently with the size of the batch.
    """
    devices = jax.local_device_count()
    if run_bytes * devices > memory:
        needed, free = format_bytes(run_bytes), format_bytes(memory / devices)
        raise UsageError(
            f"one run needs {needed}, and a device has {free} to give; raise --max-memory, or make the run smaller "
            "(capacity, hidden, the map)"
        )
    lanes = devices * min(device.workers(), memory // (run_bytes * devices))
    most = memory // lanes // run_bytes
    if not device.on_cpu():
        return Shape(devices, _even_share(runs, lanes, most))
    block = 1 if alone else max(1, min(most, _BLOCK_RUNS, max(WIDEST, _BLOCK_BYTES // byte_size(state))))
    widest = block if by_kernel else min(block, _XLA_TILE)
    width = _even_share(runs, lanes, widest if widest < WIDEST else widest // WIDEST * WIDEST)
    width = width if width < WIDEST else -(-width // WIDEST) * WIDEST  # whole vectors
    return Shape(devices * (1 if by_kernel else _even_share(-(-runs // width), lanes, block // width)), width)


def _even_share(items: int, lanes: int, most: int) -> int:
    """The size, at most `most`, of equal parts of `items` that keep all lanes busy to the end."""
    rounds = -(-items // (lanes * most))
    return -(-items // (lanes * rounds))
