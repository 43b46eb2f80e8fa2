"""Registers a primitive's lowering and batching rules, given as Python functions."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.interpreters import batching, mlir

from ..._xla import cpu


def register_lowering(
    primitive: Any, default: Callable[..., Array], on_cpu: Callable | None = None
) -> None:
    """Registers `default` as the implementation and the lowering of `primitive`.

    `on_cpu` overrides the lowering on a CPU, and receives the extra keyword `context`.
    """

    def rule(ctx: Any, *operands: Any, **parameters: Any) -> Any:
        return _lower_function(default, ctx, *operands, **parameters)

    def cpu_rule(ctx: Any, *operands: Any, **parameters: Any) -> Any:
        return _lower_function(on_cpu, ctx, *operands, context=cpu.read_context(ctx), **parameters)

    primitive.def_impl(default)
    mlir.register_lowering(primitive, rule)
    if on_cpu:
        mlir.register_lowering(primitive, cpu_rule, "cpu")


def register_batching(primitive: Any, rule: Callable[..., tuple[Array, int]]) -> None:
    """Registers `rule(operands, axes, **parameters)`, called if some operand is batched."""

    def apply_rule(axis_data: Any, operands: Any, axes: Any, **parameters: Any) -> Any:
        if all(axis is None for axis in axes):
            return primitive.bind(*operands, **parameters), None
        return rule(operands, axes, **parameters)

    batching.fancy_primitive_batchers[primitive] = apply_rule


def _lower_function(function: Any, ctx: Any, /, *operands: Any, **parameters: Any) -> Any:
    # An operand can be float64 although the `enable_x64` context that created it has exited.
    dtypes = [jax.dtypes.canonicalize_dtype(float), *(x.dtype for x in ctx.avals_in)]
    with jax.enable_x64(any(dtype == np.float64 for dtype in dtypes)):
        return mlir.lower_fun(function, multiple_results=False)(ctx, *operands, **parameters)
