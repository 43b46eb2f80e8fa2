"""XLA's `map` operation, which JAX has no function for."""

from collections.abc import Callable
from typing import Any

from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir


def scalar_map(body: Callable[[Array], Array], x: Array) -> Array:
    """Applies the dtype-preserving `body` to each element. Only a lowering rule may call this."""
    return _map_p.bind(x, body=body)


def _lower(ctx: Any, operand: Any, *, body: Callable[[Array], Array]) -> Any:
    (aval,) = ctx.avals_in
    operation = stablehlo.MapOp(operand.type, [operand], mlir.dense_int_array(range(aval.ndim)))
    element = ir.RankedTensorType.get((), operand.type.element_type)
    block = operation.regions[0].blocks.append(element)
    scalars = [ShapedArray((), aval.dtype)]
    scalar_ctx = ctx.replace(avals_in=scalars, avals_out=scalars)
    with ir.InsertionPoint(block):
        results = mlir.lower_fun(body, multiple_results=False)(scalar_ctx, *block.arguments)
        stablehlo.return_(list(results))
    return operation.results


_map_p = Primitive("jact_scalar_map")
_map_p.def_abstract_eval(lambda x, body: x)
mlir.register_lowering(_map_p, _lower)
