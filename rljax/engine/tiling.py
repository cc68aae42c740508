"""How many runs go together: for speed, and to fit in memory."""

import jax

from rljax.engine import hardware
from rljax.engine.kernels import Arrays
from rljax.engine.programs import Shape
from rljax.errors import UsageError
from rljax.trees import byte_size

_BLOCK_RUNS, _BLOCK_BYTES = 1024, 2**23  # enough runs to hide the cost of a call, and few enough to copy quickly
_FUSED_BYTES, _UNFUSED_BYTES = 2**18, 2**24


def workers() -> int:
    """Threads that each drive a block. One is enough to keep accelerators busy."""
    return max(1, hardware.cores() // jax.local_device_count()) if hardware.on_cpu() else 1


def cpu_width(state: Arrays, is_network: bool) -> int:
    """The best number of runs for a tile on a CPU, given the shapes of one run's state."""
    if is_network:  # XLA picks its matrix kernels, and so its rounding, by the size of the batch
        return 1
    sizes = sorted(map(byte_size, state.values()))
    if not hardware.FUSES_LOOPS:
        return min(1024, max(256, _UNFUSED_BYTES // sum(sizes) // 64 * 64))
    # XLA fuses the loop unless two independent kernels each touch `_FUSED_BYTES`, which takes two large tables.
    return next((width for width in (32, 16) if 2 * width * sizes[-2] < _FUSED_BYTES), 256)


def block_shape(runs: int, state: Arrays, run_bytes: int, is_network: bool, memory: int) -> Shape:
    """The shape of equal blocks that cover `runs` with little to spare. Each fits a worker's share of `memory`."""
    devices = jax.local_device_count()
    if run_bytes * devices > memory:
        needed, free = hardware.format_bytes(run_bytes), hardware.format_bytes(memory / devices)
        raise UsageError(
            f"one run needs {needed}, and a device has {free} to give; raise --max-memory, or make the run smaller "
            "(capacity, hidden, the map)"
        )
    lanes = devices * min(workers(), memory // (run_bytes * devices))
    most = memory // lanes // run_bytes
    widest = min(most, cpu_width(state, is_network)) if hardware.on_cpu() else most
    width = _even_share(runs, lanes, widest)
    if width > 16:
        width = min(widest, -(-width // 16) * 16)  # whole vectors
    deepest = (
        max(1, min(most, _BLOCK_RUNS, _BLOCK_BYTES // byte_size(state)) // width)
        if hardware.on_cpu() and not is_network
        else 1
    )
    return Shape(devices * _even_share(-(-runs // width), lanes, deepest), width)


def _even_share(items: int, lanes: int, most: int) -> int:
    """The size, at most `most`, of equal parts of `items` that keep all lanes busy to the end."""
    rounds = -(-items // (lanes * most))
    return -(-items // (lanes * rounds))
