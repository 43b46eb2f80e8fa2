"""Emits an elementwise kernel for XLA's CPU compiler, with each workaround that applies."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._numerics import dtypes
from . import dispatch, fusion, partitions


class KernelInfo(NamedTuple):
    """The properties of a kernel that determine which workarounds apply.

    Attributes:
        cse_key: Distinguishes kernels that have the same inputs. It is 0 for the value's kernel.
        has_tangents: True for a first differential, as in an ordinary backward pass.
        is_gated: True if there are two inputs, which are often strided slices of one array.
        is_recurrent_gate: True for the value of a function that recurrent cells use as a gate.
    """

    cse_key: int
    has_tangents: bool
    is_gated: bool
    is_recurrent_gate: bool


class LoweringContext(NamedTuple):
    """The properties of the surrounding program that determine which workarounds apply.

    Attributes:
        is_unsharded: True if a kernel can slice its operands without adding communication.
        is_eager: True if the program is one call of an activation, as it is without `jit`.
    """

    is_unsharded: bool
    is_eager: bool


def read_context(ctx: Any) -> LoweringContext:
    """Returns the `LoweringContext` for the context that JAX gives a lowering rule."""
    is_single_device = getattr(ctx.module_context.axis_context, "num_devices", None) == 1
    module_name = ctx.module_context.module.operation.attributes["sym_name"].value
    return LoweringContext(
        is_unsharded=is_single_device and all(x.sharding.mesh.empty for x in ctx.avals_in),
        is_eager=module_name.startswith("jit_jact"),
    )


def emit(
    function: Callable[..., Array],
    operands: Sequence[Array],
    dtype: np.dtype,
    info: KernelInfo,
    context: LoweringContext,
) -> Array:
    """Returns `function` of the upcast `operands`, rounded to `dtype`."""

    def kernel(*operands: Array) -> Array:
        upcast_operands = [dtypes.upcast(x) for x in operands]
        y = function(*(fusion.prevent_cse(x, info.cse_key) for x in upcast_operands))
        y = jnp.broadcast_arrays(y, *upcast_operands)[0]
        return dtypes.round_to_dtype(
            fusion.stop_fusion_into_consumers(y, upcast_operands[0]), dtype
        )

    if not context.is_unsharded:
        return kernel(*operands)
    shape = jnp.broadcast_shapes(*(x.shape for x in operands))
    if context.is_eager and dispatch.is_small(shape):
        return dispatch.loop_over_blocks(kernel, dtype, *operands)
    if partitions.is_uneven(shape):
        return partitions.run_on_long_rows(kernel, *operands)
    if info.has_tangents and info.is_gated:
        return fusion.call_unfused(kernel, *operands)
    y = kernel(*operands)
    return fusion.materialize(y) if info.is_recurrent_gate else y
