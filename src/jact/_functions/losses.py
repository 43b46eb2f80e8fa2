"""The loss for entmax's sparse probabilities. Optax provides the other losses."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from .._core import checks
from .._core.checks import Axis
from .._core.domains import register_domains
from .._core.primitives.linear_map import linear_map
from .._core.registry import register_function
from .._core.rows import RowOp, RowReducer, apply_mask
from .._numerics import dtypes
from .._numerics.backend import polynomial
from .._numerics.piecewise import Numeric, make_nan_factor
from .._wrappers import custom_jvp
from .sparse import ALPHA_DOMAIN, canonicalize_alpha, compute_entmax


def _entropy(p: Array, alpha: Numeric) -> Array:
    """Returns the terms of the Tsallis entropy, (p - p^alpha) / (alpha (alpha - 1))."""
    if isinstance(alpha, float) and alpha == 2:
        return 0.5 * p * (1 - p)
    if isinstance(alpha, float) and alpha == 1.5:
        # Adding eps² keeps the derivative of sqrt finite at 0. A select would add a pass.
        return p * (1 - jnp.sqrt(p + float(jnp.finfo(p.dtype).eps) ** 2)) * (4 / 3)
    log_p = jnp.where(p == 0, -1e4, jnp.log(jnp.where(p == 0, 1.0, p)))
    v = (alpha - 1) * log_p
    # (e^v - 1) / v is 0 / 0 at alpha = 1, so its Taylor series is used for small v.
    is_small = abs(v) < 0.5
    term_count = 9 if p.dtype == jnp.float32 else 16
    series = polynomial(
        [1 / math.factorial(k + 1) for k in range(term_count)], jnp.where(is_small, v, 0.0)
    )
    direct = jnp.expm1(v) / jnp.where(alpha == 1, 1.0, alpha - 1)
    return -p * jnp.where(is_small, log_p * series, direct) / alpha


def _compute_distribution_loss(
    rows: RowReducer, p: Array, logits: Array, target: Array, alpha: Numeric
) -> Array:
    shifted_logits = logits - rows.reduce_max(logits)
    shifted_logits = jnp.where((shifted_logits == -jnp.inf) & (target == 0), 0.0, shifted_logits)
    return rows.reduce_sum(
        (p - target) * shifted_logits + (_entropy(p, alpha) - _entropy(target, alpha))
    )


def _compute_class_loss(
    rows: RowReducer, p: Array, logits: Array, label: Array, alpha: Numeric
) -> Array:
    """Returns the loss for a one-hot target, which has zero entropy and selects one logit."""
    (axis,), row_max = rows.axes, rows.reduce_max(logits)
    shifted_logits = jnp.maximum(logits - row_max, jnp.finfo(logits.dtype).min)
    label_logit = jnp.take_along_axis(
        logits, jnp.broadcast_to(label, row_max.shape), axis, mode="clip"
    )
    loss = rows.reduce_sum(p * shifted_logits + _entropy(p, alpha)) + (row_max - label_logit)
    return loss * _nan_unless_valid_label(rows, logits, label)


def _nan_unless_valid_label(rows: RowReducer, logits: Array, label: Array) -> Array:
    return make_nan_factor((label >= 0) & (label < logits.shape[rows.axes[0]]), rows.promoted.dtype)


def _one_hot(rows: RowReducer, logits: Array, label: Array) -> Array:
    (axis,) = rows.axes
    sizes = [size if k == axis else 1 for k, size in enumerate(logits.shape)]
    is_label = lax.broadcasted_iota(label.dtype, sizes, axis) == label
    # The NaN is added, since XLA rewrites a product with a mask as a select, which drops it.
    return rows.upcast(is_label) + (_nan_unless_valid_label(rows, logits, label) - 1)


def _compute_loss(
    static_alpha: float | None,
    has_classes: bool,
    rows: RowReducer,
    x: Array,
    mask: Array | None,
    labels: Array,
    alpha: Array,
) -> Array:
    def compute_probabilities(x: Array, mask: Array | None, alpha: Array) -> Array:
        return compute_entmax(static_alpha, rows.promoted, rows.upcast(x), mask, alpha)

    def compute_objective(
        p: Array, x: Array, mask: Array | None, labels: Array, alpha: Array
    ) -> Array:
        loss = _compute_class_loss if has_classes else _compute_distribution_loss
        return loss(rows, p, rows.upcast(x, mask, -jnp.inf), labels, static_alpha or alpha)

    def compute_value(x: Array, mask: Array | None, labels: Array, alpha: Array) -> Array:
        return compute_objective(compute_probabilities(x, mask, alpha), x, mask, labels, alpha)

    def jvp_rule(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        # p maximises the objective, so its tangent does not contribute (Danskin's theorem).
        (x, mask, labels, alpha), (dx, _, dlabels, dalpha) = primals, tangents
        p, terms = compute_probabilities(x, mask, alpha), []
        if not isinstance(dx, SymbolicZero):
            target = _one_hot(rows, x, labels) if has_classes else labels
            residuals = dtypes.convert(p - target, rows.dtype), mask
            terms.append(linear_map(compute_logit_tangent, residuals, dx))
        if not (has_classes or isinstance(dlabels, SymbolicZero)):
            terms.append(
                jax.jvp(lambda y: compute_objective(p, x, mask, y, alpha), [labels], [dlabels])[1]
            )
        if not isinstance(dalpha, SymbolicZero):
            terms.append(
                jax.jvp(lambda a: compute_objective(p, x, mask, labels, a), [alpha], [dalpha])[1]
            )
        y = compute_objective(p, *primals)
        return y, sum(terms[1:], terms[0]) if terms else jnp.zeros_like(y)

    def compute_logit_tangent(residuals: tuple, dx: Array) -> Array:
        return rows.reduce_sum(
            rows.upcast(residuals[0]) * apply_mask(rows.upcast(dx), residuals[1])
        )

    indices = labels.astype(jnp.int32) if has_classes else labels
    loss = custom_jvp(compute_value, jvp_rule, symbolic_zeros=True)(x, mask, indices, alpha)
    return lax.squeeze(loss, rows.axes)


@functools.cache
def _get_loss_op(static_alpha: float | None, *, has_classes: bool) -> RowOp:
    body = functools.partial(_compute_loss, static_alpha, has_classes)
    spanning = () if has_classes else ("labels",)
    return RowOp("entmax_loss", body, "labels", "alpha", input_name="logits", per_element=spanning)


@register_function("loss")
def entmax_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    alpha: ArrayLike = 1.5,
    axis: Axis = -1,
    where: ArrayLike | None = None,
) -> Array:
    r"""The Fenchel-Young loss of `entmax`: cross-entropy at alpha = 1, and sparsemax's loss at 2.

    Formula:
        $$L = (p - y) \cdot x + H(p) - H(y), \quad p = \operatorname{entmax}(x)$$

        $$H(p) = \frac{1 - \sum_i p_i^\alpha}{\alpha\,(\alpha - 1)}$$

    Derivative:
        $$\nabla_x L = p - y$$

    Pros:
        - Convex, and finite where the correct class has probability 0.
        - Exactly 0 once the correct logit exceeds all the others by 1 / (alpha - 1).

    Cons:
        - Not a log-likelihood, so it gives no perplexity.
        - Costs as much as the `entmax` inside it.

    Use:
        To train an output layer of `sparsemax`, `entmax15` or `entmax`, with the same alpha.

    Args:
        logits: The logits $x$. The result has one loss for each row.
        labels: An integer class for each row, or floats with a distribution $y$ along `axis`.
            A class that is out of range gives NaN, and one that is masked gives inf.
        alpha: The sparsity $\alpha$, at least 1: a number, or one for each row.
        axis: The axis of a row. With float labels it can be several axes, or None for all.
        where: A boolean mask of the entries to include.

    References:
        Blondel, Martins and Niculae, "Learning with Fenchel-Young Losses" (2019),
        https://arxiv.org/abs/1901.02324

    Examples:
        >>> logits = jnp.array([[0.0, 0.5, 1.0], [0.0, 0.5, 2.0]])
        >>> print(jact.entmax_loss(logits, jnp.array([2, 2]), alpha=2.0))
        [0.0625 0.    ]
    """
    name = "entmax_loss"
    logits = checks.check_array_like(name, "logits", logits)
    labels = jnp.asarray(checks.check_array_like(name, "labels", labels))
    static_alpha, alpha = canonicalize_alpha(name, alpha)
    has_classes, shape = not dtypes.is_float(labels), jnp.shape(logits)
    if has_classes:
        class_axis = checks.canonicalize_axis(
            name, checks.check_static_int(name, "axis", axis), shape
        )
        if labels.ndim >= len(shape):
            raise ValueError(
                f"{name}: integer labels need one class for each row, got "
                f"labels.shape={labels.shape} and logits.shape={shape}. "
                "Pass a one-hot row or a distribution as floats."
            )
        labels = jnp.expand_dims(
            lax.expand_dims(labels, range(len(shape) - 1 - labels.ndim)), class_axis
        )
    elif labels.ndim == 0 or (labels.ndim < len(shape) and labels.shape == shape[:-1] != shape[1:]):
        raise ValueError(
            f"{name}: float labels must be a distribution along axis, got "
            f"labels.shape={labels.shape} and logits.shape={shape}. Pass classes as integers."
        )
    return _get_loss_op(static_alpha, has_classes=has_classes)(logits, axis, where, labels, alpha)


register_domains(entmax_loss, ["alpha"], [ALPHA_DOMAIN])
