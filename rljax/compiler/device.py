"""Which kind of device JAX computes on, and what it has to give."""

from typing import Any

import jax

from rljax.base.machine import cores, host_memory

_UNKNOWN_DEVICE_BYTES = 4 * 2**30


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def platform() -> str:
    """As JAX names it when it lowers a program: "cpu", "cuda", "rocm", "tpu" and so on."""
    if not on_gpu():
        return jax.default_backend()
    return "cuda" if "cuda" in jax.local_devices()[0].client.platform_version.lower() else "rocm"


def workers() -> int:
    """Threads that each drive a block. One is enough to keep accelerators busy."""
    return max(1, cores() // jax.local_device_count()) if on_cpu() else 1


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
