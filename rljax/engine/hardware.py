"""What the machine offers, and the compiler settings that suit it."""

import re
from typing import Any

import jax

from rljax.batching import FUSES_LOOPS, on_cpu
from rljax.engine.allowance import cores as cores
from rljax.engine.allowance import host_memory
from rljax.errors import UsageError

_UNITS = {
    "": 1,
    "k": 1000,
    "m": 1000**2,
    "g": 1000**3,
    "t": 1000**4,
    "ki": 2**10,
    "mi": 2**20,
    "gi": 2**30,
    "ti": 2**40,
}
_UNKNOWN_DEVICE_BYTES = 4 * 2**30


def compiler_options() -> dict[str, Any]:
    """Options for one program; they change no global setting."""
    if not on_cpu():
        return {}
    # Our own threads keep the cores busy. Older XLA drops the barriers of `computed_once` before it fuses,
    # and if they are kept, it cannot compile a small loop that holds one.
    skipped = [
        "cpu-parallel-task-assigner",
        *([] if FUSES_LOOPS else ["cse_barrier_expander", "small-while-loop-hoisting"]),
    ]
    return {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_multi_thread_eigen": False,
        "xla_cpu_enable_concurrency_optimized_scheduler": False,
        "xla_disable_hlo_passes": ",".join(skipped),
    }


def device_memory(held_on_host: int, sharers: int = 1) -> int:
    """The bytes that runs in progress may take on all local devices together. See `host_memory` for `sharers`."""
    if on_cpu():
        return (host_memory(sharers) - held_on_host) // 2
    return int(0.8 * jax.local_device_count() * min(map(_free_on, jax.local_devices())))


def _free_on(device: Any) -> int:
    # The `platform` allocator keeps no statistics, and `cuda_async` may give a limit of 0.
    stats = device.memory_stats() or {}
    limit = stats.get("bytes_limit", 0)
    if limit <= 0:
        limit = max(0, getattr(device, "device_memory_bytes_limit", 0)) * 3 // 4 or _UNKNOWN_DEVICE_BYTES
    return limit - stats.get("bytes_in_use", 0)


def parse_bytes(size: int | str) -> int:
    """A size such as "2GiB", "500MB" or a number of bytes."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*([kmgt]i?)?b?", str(size).strip().lower())
    if not match:
        raise UsageError(f"cannot read the memory size {size!r}; write it as 2GiB or 500MB")
    return int(float(match[1]) * _UNITS[match[2] or ""])


def format_bytes(size: float) -> str:
    power = min(4, max(0, (int(size).bit_length() - 1) // 10))
    return f"{size / 1024**power:,.1f} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
