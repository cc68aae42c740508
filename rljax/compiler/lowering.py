"""From a JAX function to its program, in the same form under every version of JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import mlir

from rljax.compiler import program
from rljax.compiler.elementary import polynomial
from rljax.compiler.program import Region, Unsupported

# Giles, "Approximating the erfinv function" (2011), for single precision: near the middle, and in the tails.
_MIDDLE = [1.50140941, 0.246640727, -0.00417768164, -0.00125372503, 0.00021858087, -4.39150654e-06, -3.5233877e-06]
_MIDDLE += [3.43273939e-07, 2.81022636e-08]
_TAILS = [2.83297682, 1.00167406, 0.00943887047, -0.0076224613, 0.00573950773, -0.00367342844, 0.00134934322]
_TAILS += [0.000100950558, -0.000200214257]


def program_of(function: Callable[..., Any], shapes: Sequence[jax.ShapeDtypeStruct], own: Sequence[bool]) -> Region:
    traced = jax.jit(function, keep_unused=True).trace(*shapes)
    if traced.jaxpr.effects:
        raise Unsupported("it has side effects, such as a callback")
    rules = mlir.LoweringParameters(override_lowering_rules=((lax.erf_inv_p, mlir.lower_fun(_erf_inv, False)),))
    try:
        # For a TPU, JAX unrolls its own Threefry and leaves out all that is written for a CPU or a GPU.
        lowered = traced.lower(lowering_platforms=("tpu",), _private_parameters=rules)
    except NotImplementedError as error:
        raise Unsupported("it has an operation for one kind of device only") from error
    # Newer JAX passes the large arrays that a function closes over as its first arguments.
    hoisted = [np.asarray(array) for array in getattr(lowered._lowering, "const_args", ())]
    return program.parse(lowered.compiler_ir("stablehlo"), list(own), hoisted)


def _erf_inv(x: jax.Array) -> jax.Array:
    """Normal numbers come from it, and JAX's own changes with its version."""
    if x.dtype != jnp.float32:
        raise Unsupported(f"it uses erf_inv on {x.dtype}")
    w = -jnp.log((1 - x) * (1 + x))
    ratio = jnp.where(w < 5, polynomial(w - 2.5, _MIDDLE), polynomial(jnp.sqrt(w) - 3, _TAILS))
    return x * jnp.where(jnp.abs(x) == 1, jnp.inf, ratio)
