"""Makes the CPU use the accelerator lowerings."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jact._core import rows
from jact._core.primitives import elementwise, linear_map, product, registration


def use_native_lowering_on_cpu():
    """Registers the accelerator lowerings on CPU for the rest of the process."""
    for primitive, function in (
        (elementwise._elementwise_p, elementwise._lower_default),
        (product._product_p, product._apply),
    ):
        registration.register_lowering(
            primitive, function, lambda *xs, context, f=function, **k: f(*xs, **k)
        )
    for module in (rows, linear_map):
        module.select_by_platform = lambda *operands, cpu, default: default(*operands)
    jax.clear_caches()


def shift_quotients(ulps):
    """Shifts every quotient by `ulps` ULP away from 0, or towards 0 if `ulps` is negative."""

    def shift_quotient(quotient):
        bits = lax.bitcast_convert_type(quotient, f"int{8 * quotient.dtype.itemsize}")
        shifted = lax.bitcast_convert_type(bits + ulps, quotient.dtype)
        return jnp.where(jnp.isfinite(quotient) & (abs(quotient) > 1e-30), shifted, quotient)

    def lower_division(ctx, *operands):
        (result,) = ctx.avals_out

        def broadcast_operands(a, b):
            return jnp.broadcast_to(a, result.shape), jnp.broadcast_to(b, result.shape)

        pair = mlir.lower_fun(broadcast_operands)(ctx.replace(avals_out=[result] * 2), *operands)
        quotient = stablehlo.divide(*pair)
        if not jnp.issubdtype(result.dtype, jnp.floating):
            return [quotient]
        return mlir.lower_fun(shift_quotient, False)(ctx.replace(avals_in=[result]), quotient)

    mlir.register_lowering(lax.div_p, lower_division, "cpu")
    jax.clear_caches()
