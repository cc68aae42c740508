"""The versions of the software that makes results."""

import functools
import platform
from importlib.metadata import version

_PACKAGES = ("rljax-engine", "jax", "jaxlib", "flax", "optax", "numpy", "orbax-checkpoint")


@functools.cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}
