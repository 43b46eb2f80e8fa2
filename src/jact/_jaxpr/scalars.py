"""Evaluating an elementwise jaxpr on one element, whatever shape it was traced at."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from . import primitives
from .ir import Equation, JaxprView, eval_jaxpr

_UNCHANGED = primitives.COPIES | primitives.parse_names(
    "broadcast_in_dim reshape squeeze transpose pvary"
)


class NotElementwise(Exception):
    """The jaxpr does something that has no meaning for one element."""


def eval_on_scalars(jaxpr: JaxprView, operands: Sequence[Any]) -> list[Any]:
    """Returns the results for scalar operands. Each constant array is replaced by its mean."""

    def constant(_: Any, value: Any) -> Any:
        return jnp.mean(value).astype(value.dtype) if jnp.ndim(value) else value

    return eval_jaxpr(jaxpr, operands, _apply, constant)


def _apply(equation: Equation, operands: list[Any]) -> list[Any]:
    if equation.primitive_name in _UNCHANGED:
        return operands
    if body := equation.body():
        return eval_on_scalars(body, operands)
    if equation.primitive_name == "cond":
        branches = [
            lambda xs, jaxpr=jaxpr: eval_on_scalars(jaxpr, xs) for jaxpr in equation.subjaxprs
        ]
        return lax.switch(operands[0], branches, operands[1:])
    if equation.primitive_name in primitives.ELEMENTWISE:
        return equation.bind_unsharded(operands)
    raise NotElementwise
