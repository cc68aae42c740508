"""Calling any Linen module, with its dropout, batch statistics and random keys in the right mode."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

_MEANS_TRAINING = {"train": True, "training": True, "is_training": True, "deterministic": False}
_MEANS_TRAINING |= {"use_running_average": False}


def initialised(module: nn.Module, key: jax.Array, *inputs: Any) -> Any:
    """The module's variables."""
    with nn.intercept_methods(functools.partial(_in_mode, True)):
        return module.init(key, *inputs, **_flags(module, True))


def applied(
    module: nn.Module, variables: Any, *inputs: Any, key: jax.Array | None = None, training: bool = False
) -> tuple[Any, Any]:
    """The outputs, and the new values of the collections other than "params". Without a `key`, noise is off or fixed.

    Unless `training`, nothing drops out, and BatchNorm uses its running averages.
    """
    keys = {"params": jax.random.key(0)} if key is None else {"params": key, "noise": key}  # Flax falls back on params
    others = [name for name in variables if name != "params"]
    with nn.intercept_methods(functools.partial(_in_mode, training)):
        return module.apply(variables, *inputs, rngs=keys, mutable=others, **_flags(module, training))


def _flags(module: nn.Module, training: bool) -> dict[str, Any]:
    taken = inspect.signature(module.__call__).parameters
    return {name: sense == training for name, sense in _MEANS_TRAINING.items() if name in taken}


def _in_mode(training: bool, call: Callable[..., Any], arguments: Any, options: Any, context: Any) -> Any:
    """A module with no flag for the mode may leave that of its layers unset, or set for training."""
    layer = context.module
    name = {nn.Dropout: "deterministic", nn.BatchNorm: "use_running_average"}.get(type(layer))
    if name is None or context.method_name != "__call__":
        return call(*arguments, **options)
    given = [getattr(layer, name), options.get(name), *arguments[1:2]]
    own = getattr(layer, name)
    object.__setattr__(layer, name, None)
    try:
        return call(arguments[0], **options | {name: not training or any(map(bool, given))})
    finally:
        object.__setattr__(layer, name, own)
