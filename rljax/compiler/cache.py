"""Kernels' machine code, kept beside JAX's compiled programs if it has a folder for those."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import jax

_CHECK_BYTES = 32


def cached(description: str, make: Callable[[], bytes]) -> bytes:
    """`make()`, or what it gave for the same description. A folder that cannot be used only costs time."""
    folder = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    if not folder or "://" in str(folder) or not jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return make()
    path = Path(folder, "rljax-kernels", hashlib.sha256(description.encode()).hexdigest())
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_CHECK_BYTES:]).digest() == stored[:_CHECK_BYTES]:
            return stored[_CHECK_BYTES:]
    code = make()
    with contextlib.suppress(OSError):
        os.makedirs(path.parent, exist_ok=True)
        path.write_bytes(hashlib.sha256(code).digest() + code)
    return code
