"""The axis and mask handling that softmax and the other row-wise functions share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .. import _modes
from .._numerics import dtypes
from .._numerics.piecewise import Numeric, stop_gradient
from .._wrappers import NamedJit, custom_jvp, select_by_platform
from .._xla import fusion, reductions
from . import checks
from .fallback import Fallback
from .operands import prepare_operands


class RowReducer(NamedTuple):
    """Reduces over `axes`, which span one row. `dtype` is the dtype of the function's result."""

    axes: tuple[int, ...]
    dtype: np.dtype

    @property
    def promoted(self) -> "RowReducer":
        """This reducer with `dtype` replaced by its compute dtype."""
        return self._replace(dtype=dtypes.get_compute_dtype(self.dtype))

    def upcast(self, x: Array, mask: Array | None = None, fill: Numeric = 0.0) -> Array:
        """Returns x in the compute dtype, with `fill` where `mask` is False."""
        return apply_mask(dtypes.convert(x, self.promoted.dtype), mask, fill)

    def reduce_sum(self, x: Array) -> Array:
        return jnp.sum(x, self.axes, keepdims=True)

    def reduce_max(self, x: Array) -> Array:
        """Returns each row's maximum, without a gradient. It is finite for a row of all -inf."""
        lowest = float(jnp.finfo(x.dtype).min)
        return self._reduce(stop_gradient(x), jnp.max, lax.max, lowest)

    def reduce_min(self, x: Array) -> Array:
        """Returns each row's minimum, without a gradient."""
        return -self.reduce_max(-x)

    def sum_weights(self, weights: Array) -> Array:
        """Sums `weights` whose row maximum is 1. A fully masked row gives eps / 16, not 0."""
        tiny = float(jnp.finfo(weights.dtype).eps) / 16

        def sum_from_tiny(x: Array) -> Array:
            return self._reduce(x, jnp.sum, lax.add, tiny)

        def jvp_rule(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
            return self.sum_weights(*primals), self.reduce_sum(*tangents)

        return custom_jvp(sum_from_tiny, jvp_rule)(weights)

    def normalize(self, weights: Array, total: Array) -> Array:
        """Returns `weights / total`, at most 1, and exactly 1 for a row's only nonzero weight."""
        if self != self.promoted:
            return weights / total  # The final rounding exceeds the error of the division.

        def divide_and_clamp(weights: Array, total: Array) -> Array:
            # A division can be 2 ULP too low, so a total of 1 is lowered by as much. A comparison
            # of each weight would do too, but XLA stores its result for the backward pass.
            factor = jnp.where(
                total == 1, 1 - 2 * float(jnp.finfo(total.dtype).eps), jnp.ones_like(total)
            )
            return jnp.minimum(weights / (total * factor), 1.0)

        return select_by_platform(weights, total, cpu=jnp.divide, default=divide_and_clamp)

    def _reduce(self, x: Array, reduce: Callable, combine: Callable, initial: float) -> Array:
        if _modes.should_inline():  # Pallas and `jet` have no general `lax.reduce`.
            return reduce(x, self.axes, initial=initial, keepdims=True)
        return lax.expand_dims(
            reductions.reduce_with_init(initial, combine, x, self.axes), self.axes
        )


def apply_mask(x: Array, mask: Array | None, fill: Numeric = 0.0) -> Array:
    return x if mask is None else jnp.where(mask, x, fill)


def delay_cotangent(tangent: Array, total: Array) -> Array:
    """Returns `tangent`, such that a CPU program upcasts its cotangent only after `total` exists.

    XLA otherwise holds that float32 copy while the forward pass holds one of the logits.
    """
    return tangent * select_by_platform(total, cpu=fusion.make_opaque_one, default=jnp.ones_like)


def make_safe_divisor(total: Array) -> Array:
    """Returns `total` with 1 in place of 0, which is the sum of a fully masked row."""
    return jnp.where(total == 0, 1.0, total)


class RowOp:
    """Evaluates `body(rows, x, mask, *parameters)` when called as `op(x, axis, where, ...)`.

    A parameter must have one value for each row, unless `per_element` names it.
    """

    def __init__(
        self,
        name: str,
        body: Callable[..., Array],
        *parameter_names: str,
        fallback: Fallback | None = None,
        input_name: str = "x",
        per_element: tuple[str, ...] = (),
    ) -> None:
        self._fallback, self._input_name, self._per_element = fallback, input_name, per_element
        self._name, self._body, self._parameter_names = name, body, parameter_names
        self._jit_any_axes = NamedJit(name, self._apply, static_count=1)
        self._jit_last_axis = NamedJit(name, lambda x: self._apply((-1,), x, None))

    def __call__(self, x: Any, axis: Any, where: Any, *parameters: Any) -> Array:
        name = self._name
        x = checks.check_array_like(name, self._input_name, x)
        fallback = self._fallback if _modes.is_portable() else None
        if where is None and not parameters and type(axis) is int and axis == -1 and not fallback:
            return self._jit_last_axis(x)
        if isinstance(where, list | tuple):
            where = jnp.asarray(where)
        mask = None if where is None else checks.check_array_like(name, "where", where)
        axes = checks.check_static_axes(name, axis)
        if fallback:
            mask_kwargs = {} if mask is None else {"where": mask}
            return fallback.function(dtypes.to_inexact(x), axis=axis, **mask_kwargs)
        return self._jit_any_axes(axes, x, mask, *parameters)

    def _apply(
        self, axes: tuple[int, ...] | None, x: Array, mask: Array | None, *parameters: Array
    ) -> Array:
        named = dict(zip(self._parameter_names, parameters, strict=True))
        if mask is not None:
            named["where"] = checks.check_mask(self._name, mask)
        operands = prepare_operands(self._name, {self._input_name: x}, named)
        rows = RowReducer(
            checks.canonicalize_axes(self._name, axes, operands.shape), operands.dtype
        )
        prepared = dict(zip(named, operands.parameters, strict=True))
        mask = prepared.pop("where", None)
        for argument, value in prepared.items():
            if (
                argument not in self._per_element
                and value.ndim
                and any(value.shape[axis] != 1 for axis in rows.axes)
            ):
                raise ValueError(
                    f"{self._name}: {argument} must have one value for each row, got shape "
                    f"{named[argument].shape}. Its size must be 1 along axes {rows.axes}."
                )
        (x,) = operands.inputs
        if x.shape != operands.shape:
            # Upcast first, so that the transpose of the broadcast sums in the compute dtype.
            x = dtypes.convert(jnp.broadcast_to(rows.upcast(x), operands.shape), rows.dtype)
        return operands.cast_result(self._body(rows, x, mask, *prepared.values()))
