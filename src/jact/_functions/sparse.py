"""The entmax family: maps onto probabilities that can be exactly zero."""

import functools
import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from .._core import checks
from .._core.checks import Axis
from .._core.domains import Interval, register_domains
from .._core.primitives.linear_map import linear_map
from .._core.registry import register_function
from .._core.rows import RowOp, RowReducer, apply_mask, make_safe_divisor
from .._numerics import dtypes
from .._numerics.backend import polynomial
from .._numerics.piecewise import Numeric, clamp_max
from .._wrappers import custom_jvp
from . import entmax_solvers
from .softmax import compute_softmax

# The values of alpha that have a dedicated solver.
_SOLVERS = {1.5: entmax_solvers.entmax15, 2.0: entmax_solvers.sparsemax}


def _multiply_by_jacobian(rows: RowReducer, p: Array, alpha: Numeric, dx: Array) -> Array:
    """Returns s (dx - the mean of dx weighted by s), where s is p^(2 - alpha) on the support."""
    safe_p, dx = jnp.where(p == 0, 1.0, p), jnp.where(p == 0, 0.0, dx)
    if isinstance(alpha, float):
        s = jnp.where(p == 0, 0.0, jnp.sqrt(safe_p) if alpha == 1.5 else jnp.sign(safe_p))
        weighted = s * dx
    else:
        # For alpha > 2, one entry of s can be far larger than the others. Subtracting that
        # entry's dx avoids cancellation in the mean, and makes its own term exactly 0.
        max_weight = float(jnp.finfo(p.dtype).max) / 2**20
        s = jnp.where(p == 0, 0.0, clamp_max(safe_p ** (2 - alpha), max_weight))
        is_largest = (s == rows.reduce_max(s)) & (alpha > 2)
        largest_count = make_safe_divisor(rows.reduce_sum(rows.upcast(is_largest)))
        dx_at_largest = rows.reduce_sum(jnp.where(is_largest, dx, 0.0)) / largest_count
        weighted = jnp.where(is_largest & (largest_count == 1), 0.0, s) * (dx - dx_at_largest)
    dp = weighted - s / make_safe_divisor(rows.reduce_sum(s)) * rows.reduce_sum(weighted)
    return jnp.where(p == 0, 0.0, dp)


def _compute_alpha_shift(p: Array, alpha: Array) -> Array:
    """Returns the logit tangent that has the same effect as a unit tangent of `alpha`."""
    log_p = jnp.log(jnp.where(p == 0, 1.0, p))
    v = (alpha - 1) * log_p
    # (v e^v - e^v + 1) / v^2 suffers cancellation near 0, so its Taylor series is used there.
    is_small = abs(v) < 0.5
    large_v = jnp.where(is_small, 1.0, v)
    series = polynomial([(k + 1) / math.factorial(k + 2) for k in range(14)], v)
    return -(log_p**2) * jnp.where(
        is_small, series, (large_v * jnp.exp(large_v) - jnp.expm1(large_v)) / large_v**2
    )


def compute_entmax(
    static_alpha: float | None,
    rows: RowReducer,
    x: Array,
    mask: Array | None,
    alpha: Array | None = None,
) -> Array:
    """Returns entmax at `static_alpha`, or at `alpha` if `static_alpha` is None."""
    if static_alpha == 1:
        return compute_softmax(rows, x, mask)

    def compute_value(x: Array, mask: Array | None, alpha: Any) -> Array:
        logits = rows.upcast(x, mask, -jnp.inf)
        if static_alpha:
            return dtypes.convert(
                apply_mask(_SOLVERS[static_alpha](rows, logits), mask), rows.dtype
            )
        return dtypes.convert(
            apply_mask(entmax_solvers.entmax(rows, logits, alpha), mask), rows.dtype
        )

    # Powers of a 16-bit output are inaccurate, so there the residual is x and p is recomputed.
    saves_output = static_alpha == 2 or rows == rows.promoted

    def compute_tangent(residuals: tuple, tangents: tuple) -> Array:
        (p, mask, alpha), (dx, dalpha) = residuals, tangents
        p = rows.upcast(p)
        if not saves_output:
            p = compute_entmax(static_alpha, rows.promoted, p, mask, alpha)
        logit_tangent: Numeric = 0.0 if dx is None else rows.upcast(dx)
        if dalpha is not None:
            logit_tangent = logit_tangent + _compute_alpha_shift(p, alpha) * dalpha
        return dtypes.convert(
            _multiply_by_jacobian(rows, p, static_alpha or alpha, logit_tangent), rows.dtype
        )

    def jvp_rule(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        (x, mask, alpha), (dx, _, dalpha) = primals, tangents
        y = compute_entmax(static_alpha, rows, *primals)
        nonzero_tangents = [None if isinstance(t, SymbolicZero) else t for t in (dx, dalpha)]
        return y, linear_map(
            compute_tangent, (y if saves_output else x, mask, alpha), nonzero_tangents
        )

    if static_alpha:
        return custom_jvp(compute_value, jvp_rule, symbolic_zeros=True)(x, mask, None)
    return custom_jvp(compute_value, jvp_rule, symbolic_zeros=True, required=True)(x, mask, alpha)


def canonicalize_alpha(function: str, alpha: Any) -> tuple[float | None, Any]:
    """Returns (static_alpha, alpha). The first is None unless `alpha` has a dedicated solver."""
    alpha = checks.check_array_like(function, "alpha", alpha)
    ALPHA_DOMAIN.check(function, {"alpha": alpha})
    has_solver = isinstance(alpha, float | int) and alpha in (1, *_SOLVERS)
    return float(alpha) if has_solver else None, alpha


_SPARSEMAX = RowOp("sparsemax", functools.partial(compute_entmax, 2.0))


@register_function("simplex")
def sparsemax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    r"""The nearest probability vector to a row of logits.

    Formula:
        $$p_i = \max(x_i - \tau, 0), \quad \sum_i p_i = 1$$

    Derivative:
        $$\frac{\partial p_i}{\partial x_j} = s_i\,\delta_{ij} - \frac{s_i s_j}{\sum_k s_k},
        \quad s_i = [p_i > 0]$$

    Pros:
        - Gives exactly zero to logits 1 or more below the maximum, and often to others.

    Cons:
        - Entries at zero get no gradient, and a one-hot row gets none at all.
        - Its logarithm can be -inf, so it needs its own loss.

    Use:
        For attention or feature selection that should be easy to read, as in TabNet.

    Args:
        x: The logits. A NaN or +inf makes its row NaN.
        axis: The axis or axes of a row, or None for all.
        where: A boolean mask of the entries to include. The other entries give 0.

    References:
        Martins and Astudillo, "From Softmax to Sparsemax" (2016),
        https://arxiv.org/abs/1602.02068

    Examples:
        >>> print(jact.sparsemax(jnp.array([0.0, 0.5, 1.0])))
        [0.   0.25 0.75]
    """
    return _SPARSEMAX(x, axis, where)


_ENTMAX15 = RowOp("entmax15", functools.partial(compute_entmax, 1.5))


@register_function("simplex")
def entmax15(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    r"""Halfway between softmax and sparsemax: `entmax` with alpha = 1.5.

    Formula:
        $$p_i = \max(x_i / 2 - \tau, 0)^2, \quad \sum_i p_i = 1$$

    Derivative:
        $$\frac{\partial p_i}{\partial x_j} = s_i\,\delta_{ij} - \frac{s_i s_j}{\sum_k s_k},
        \quad s_i = \sqrt{p_i}$$

    Pros:
        - Sparse, with a continuous Jacobian, so it trains more steadily than sparsemax.

    Cons:
        - Takes several passes over each row, where softmax takes three.

    Use:
        For sparse attention and sparse outputs in sequence models.

    Args:
        x: The logits. A NaN or +inf makes its row NaN.
        axis: The axis or axes of a row, or None for all.
        where: A boolean mask of the entries to include. The other entries give 0.

    References:
        Peters, Niculae and Martins, "Sparse Sequence-to-Sequence Models" (2019),
        https://arxiv.org/abs/1905.05702

    Examples:
        >>> print(jact.entmax15(jnp.array([-2.0, 0.0, 1.0])))
        [0.     0.1693 0.8307]
    """
    return _ENTMAX15(x, axis, where)


_ENTMAX = RowOp("entmax", functools.partial(compute_entmax, None), "alpha")
_ENTMAX_AT = {a: RowOp("entmax", functools.partial(compute_entmax, a)) for a in (1, *_SOLVERS)}
ALPHA_DOMAIN = Interval("alpha", 1)


@register_function("simplex")
def entmax(
    x: ArrayLike, alpha: ArrayLike = 1.5, axis: Axis = -1, where: ArrayLike | None = None
) -> Array:
    r"""A family of maps from softmax (alpha = 1) through sparsemax (alpha = 2) and beyond.

    Formula:
        $$p_i = \max\bigl((\alpha - 1)\,x_i - \tau, 0\bigr)^{1 / (\alpha - 1)},
        \quad \sum_i p_i = 1$$

    Derivative:
        $$\frac{\partial p_i}{\partial x_j} = s_i\,\delta_{ij} - \frac{s_i s_j}{\sum_k s_k},
        \quad s_i = p_i^{2 - \alpha}\,[p_i > 0]$$

    Pros:
        - Differentiable in alpha, so each attention head can learn how sparse to be.

    Cons:
        - Unless alpha is the Python number 1, 1.5 or 2, each step of its solver takes a power.
        - Above alpha = 2 the Jacobian is unbounded at the edge of the support.

    Use:
        For adaptively sparse attention.

    Args:
        x: The logits. A NaN or +inf makes its row NaN.
        alpha: The sparsity $\alpha$, at least 1: a number, or one for each row.
        axis: The axis or axes of a row, or None for all.
        where: A boolean mask of the entries to include. The other entries give 0.

    References:
        Correia, Niculae and Martins, "Adaptively Sparse Transformers" (2019),
        https://arxiv.org/abs/1909.00015

    Examples:
        >>> print(jact.entmax(jnp.array([-2.0, 0.0, 1.0]), alpha=1.0))
        [0.0351 0.2595 0.7054]
    """
    static_alpha, alpha = canonicalize_alpha("entmax", alpha)
    if static_alpha:
        return _ENTMAX_AT[static_alpha](x, axis, where)
    return _ENTMAX(x, axis, where, alpha)


register_domains(entmax, ["alpha"], [ALPHA_DOMAIN])
