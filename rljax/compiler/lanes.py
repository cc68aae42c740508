"""The one operation that a kernel has and JAX has not."""

import jax
from jax import lax
from jax.extend import core
from jax.interpreters import batching, mlir

ANY_LANE = "rljax.any_lane"


def across_lanes(flag: jax.Array) -> jax.Array:
    """In a kernel, whether `flag` holds in any of the runs that share a vector. Under XLA, `flag`."""
    return _primitive.bind(flag)


_primitive = core.Primitive("across_lanes")
_primitive.def_impl(lambda flag: flag)
_primitive.def_abstract_eval(lambda flag: flag)
batching.defvectorized(_primitive)
mlir.register_lowering(_primitive, lambda context, flag: [flag])
mlir.register_lowering(_primitive, mlir.lower_fun(lax.composite(lambda flag: flag, ANY_LANE), False), "tpu")
