"""Softmax, and the maps that are built on it."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from .._core import checks
from .._core.checks import Axis
from .._core.domains import Interval, register_domains
from .._core.fallback import wrap_jax_nn
from .._core.formula import Formula
from .._core.primitives.linear_map import linear_map, mask_tangent
from .._core.registry import register_function
from .._core.rows import RowOp, RowReducer, apply_mask, delay_cotangent
from .._core.rule import apply_formulas
from .._numerics import dtypes
from .._numerics.backend import MathBackend
from .._numerics.piecewise import Numeric, clamp_max, clamp_min, make_nan_factor
from .._wrappers import ROW_STATISTICS, checkpoint, checkpoint_name, custom_jvp


def _compute_weights(rows: RowReducer, x: Array, mask: Array | None, row_max: Array) -> Array:
    # XLA runs a softmax as one library call, which a polynomial `exp` would split.
    return jnp.exp(rows.upcast(x, mask, -jnp.inf) - row_max)


def _compute_max_and_total(rows: RowReducer, x: Array, mask: Array | None) -> tuple[Array, Array]:
    row_max = rows.reduce_max(rows.upcast(x, mask, -jnp.inf))
    return row_max, rows.sum_weights(_compute_weights(rows, x, mask, row_max))


def _compute_sink_weight(sink: Array, row_max: Array) -> Array:
    """Returns exp(sink - row_max), clamped below overflow, where the other probabilities are 0."""
    return jnp.exp(clamp_max(sink - row_max, math.log(jnp.finfo(sink.dtype).max) - 1))


def _compute_probabilities(
    rows: RowReducer, x: Array, mask: Array | None, sink: Array | None
) -> tuple:
    """Returns the probabilities of the entries, and that of the sink if there is one."""
    row_max, total = _compute_max_and_total(rows, x, mask)
    if sink is None:
        return rows.normalize(_compute_weights(rows, x, mask, row_max), total), None
    sink_weight = _compute_sink_weight(sink, row_max)
    return rows.normalize(
        _compute_weights(rows, x, mask, row_max), total + sink_weight
    ), sink_weight / (total + sink_weight)


def compute_softmax(
    rows: RowReducer, x: Array, mask: Array | None, sink: Array | None = None
) -> Array:
    def compute_value(x: Array, mask: Array | None, sink: Array | None) -> Array:
        p, _ = _compute_probabilities(rows, x, mask, sink)
        return dtypes.convert(apply_mask(p, mask), rows.dtype)

    return custom_jvp(compute_value, functools.partial(_softmax_jvp, rows))(x, mask, sink)


def _softmax_jvp(rows: RowReducer, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x, mask, sink), (dx, _, dsink) = primals, tangents
    y = compute_softmax(rows, *primals)

    def compute_tangent(residuals: tuple, tangents: tuple) -> Array:
        (p, p_sink, mask), (dx, dsink) = residuals, tangents
        if rows != rows.promoted:
            p, p_sink = _compute_probabilities(rows, p, mask, p_sink)
        dx = rows.upcast(dx, mask)
        mean = (
            rows.reduce_sum(p * dx) if p_sink is None else rows.reduce_sum(p * dx) + p_sink * dsink
        )
        if rows == rows.promoted:
            # The rounded probabilities do not sum to exactly 1, which matters in float32.
            mean /= rows.sum_weights(p) if p_sink is None else rows.sum_weights(p) + p_sink
        return dtypes.convert(apply_mask(p * (dx - mean), mask), rows.dtype)

    if rows != rows.promoted:
        residuals = x, sink, mask  # A 16-bit output is too inaccurate as a residual.
    else:
        residuals = y, None if sink is None else _compute_probabilities(rows, *primals)[1], mask
    return y, linear_map(compute_tangent, residuals, (dx, dsink))


_SOFTMAX = RowOp("softmax", compute_softmax, fallback=wrap_jax_nn("softmax"))
_SINK_SOFTMAX = RowOp("softmax", compute_softmax, "sink")


@register_function("simplex")
def softmax(
    x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None, *, sink: ArrayLike | None = None
) -> Array:
    r"""Turns a row of logits into probabilities that sum to 1.

    Formula:
        $$p_i = \frac{e^{x_i}}{\sum_j e^{x_j}}$$

    Derivative:
        $$\frac{\partial p_i}{\partial x_j} = p_i\,(\delta_{ij} - p_j)$$

    Pros:
        - Smooth, keeps the order of the logits, and ignores a shift of the whole row.
        - With cross-entropy, the gradient is simply the prediction minus the target.

    Cons:
        - Gives every entry some weight, however irrelevant.
        - Saturates when one logit is far above the others, and its gradient then vanishes.

    Use:
        For attention weights and class probabilities. In a loss, use `log_softmax`.

    Args:
        x: The logits. A NaN or +inf makes its row NaN.
        axis: The axis or axes of a row, or None for all.
        where: A boolean mask of the entries to include. The other entries give 0, as
            does every entry of a row that is fully masked or all -inf.
        sink: An extra logit that is added to each row's denominator and has no output: a number,
            or one for each row. GPT-OSS learns one for each head, and 0 gives "softmax plus one".

    References:
        Bridle, "Probabilistic Interpretation of Feedforward Classification Network Outputs"
        (1990), https://doi.org/10.1007/978-3-642-76153-9_28

        For a learned sink: OpenAI, "gpt-oss-120b & gpt-oss-20b Model Card" (2025),
        https://arxiv.org/abs/2508.10925

        For a sink of 0: Miller, "Attention Is Off By One" (2023),
        https://www.evanmiller.org/attention-is-off-by-one.html

    Examples:
        >>> print(jact.softmax(jnp.array([1.0, 2.0, 3.0])))
        [0.09   0.2447 0.6652]
        >>> print(jact.softmax(jnp.array([1.0, 2.0, 3.0]), where=[True, True, False]))
        [0.2689 0.7311 0.    ]
    """
    if sink is None:
        return _SOFTMAX(x, axis, where)
    return _SINK_SOFTMAX(x, axis, where, checks.check_array_like("softmax", "sink", sink))


def _shifted_exp(backend: MathBackend, x: Array, row_max: Numeric) -> Array:
    return backend.exp(clamp_min(x - row_max, backend.min_exp_argument))


_SHIFTED_EXP = Formula(_shifted_exp, _shifted_exp)


def _log_softmax(
    rows: RowReducer, x: Array, mask: Array | None, sink: Array | None = None
) -> Array:
    def compute_value(x: Array, mask: Array | None, sink: Array | None) -> Array:
        return _compute_log_probabilities(
            rows, x, mask, sink, *_compute_max_and_total(rows, x, mask)
        )

    return custom_jvp(compute_value, functools.partial(_log_softmax_jvp, rows))(x, mask, sink)


def _compute_log_probabilities(
    rows: RowReducer, x: Array, mask: Array | None, sink: Array | None, row_max: Array, total: Array
) -> Array:
    if sink is None:
        log_total = jnp.log(total)
    else:
        log_total = jnp.where(
            sink - row_max > 80,
            sink - row_max,
            jnp.log(total + _compute_sink_weight(sink, row_max)),
        )
    y = apply_mask((rows.upcast(x, mask, -jnp.inf) - row_max) - log_total, mask, -jnp.inf)
    return dtypes.round_to_dtype(y, rows.dtype)


def _log_softmax_jvp(rows: RowReducer, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (x, mask, sink), (dx, _, dsink) = primals, tangents
    statistics = _compute_max_and_total(rows, x, mask)
    row_max, total = (checkpoint_name(statistic, ROW_STATISTICS) for statistic in statistics)
    # For a 16-bit x, float32 weights would double the residual's size, so they are recomputed.
    saves_weights = rows == rows.promoted

    def compute_tangent(residuals: tuple, tangents: tuple) -> Array:
        (weights_or_x, mask, sink, row_max, total), (dx, dsink) = residuals, tangents
        is_nonempty = (total >= 0.5) | (total != total)
        dx = mask_tangent(is_nonempty, rows.upcast(dx, mask))
        if saves_weights:
            weighted = weights_or_x * dx
        else:
            logits = rows.upcast(weights_or_x, mask, -jnp.inf)
            weighted = jax.jvp(
                lambda x: apply_formulas([_SHIFTED_EXP], x, row_max), [logits], [dx]
            )[1]
        if sink is None:
            mean = rows.reduce_sum(weighted) / total
        else:
            sink_weight = _compute_sink_weight(sink, row_max)
            sink_term = jnp.where(is_nonempty, sink_weight / (total + sink_weight) * dsink, 0.0)
            mean = rows.reduce_sum(weighted) / (total + sink_weight) + sink_term
        dy = dx - mean if saves_weights else delay_cotangent(dx - mean, total)
        return dtypes.convert(apply_mask(dy, mask), rows.dtype)

    weights_or_x = _compute_weights(rows, x, mask, row_max) if saves_weights else x
    dy = linear_map(compute_tangent, (weights_or_x, mask, sink, row_max, total), (dx, dsink))
    return _compute_log_probabilities(rows, x, mask, sink, row_max, total), dy


_LOG_SOFTMAX = RowOp("log_softmax", _log_softmax, fallback=wrap_jax_nn("log_softmax"))
_SINK_LOG_SOFTMAX = RowOp("log_softmax", _log_softmax, "sink")


@register_function("simplex")
def log_softmax(
    x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None, *, sink: ArrayLike | None = None
) -> Array:
    r"""The logarithm of softmax, without underflow.

    Formula:
        $$y_i = x_i - \log \sum_j e^{x_j}$$

    Derivative:
        $$\frac{\partial y_i}{\partial x_j} = \delta_{ij} - e^{y_j}$$

    Pros:
        - Finite where `log(softmax(x))` is -inf.
        - An unlikely class keeps a gradient near 1.

    Cons:
        - Masked entries are -inf, which gives NaN when multiplied by a zero label.

    Use:
        For cross-entropy and for the log-probabilities of a policy or a language model.

    Args:
        x: The logits. A NaN or +inf makes its row NaN.
        axis: The axis or axes of a row, or None for all.
        where: A boolean mask of the entries to include. The other entries give -inf, as
            does every entry of a row that is fully masked or all -inf.
        sink: An extra logit in each row's denominator, as in `softmax`.

    References:
        Blanchard, Higham and Higham, "Accurate Computation of the Log-Sum-Exp and Softmax
        Functions" (2019), https://arxiv.org/abs/1909.03469

    Examples:
        >>> print(jact.log_softmax(jnp.array([1.0, 2.0, 3.0])))
        [-2.4076 -1.4076 -0.4076]
    """
    if sink is None:
        return _LOG_SOFTMAX(x, axis, where)
    return _SINK_LOG_SOFTMAX(x, axis, where, checks.check_array_like("log_softmax", "sink", sink))


_SOFTMIN = RowOp("softmin", lambda rows, x, mask: compute_softmax(rows, -x, mask))


@register_function("simplex")
def softmin(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    r"""Softmax of the negated input: the smallest entry gets the most weight.

    Formula:
        $$p_i = \frac{e^{-x_i}}{\sum_j e^{-x_j}}$$

    Derivative:
        $$\frac{\partial p_i}{\partial x_j} = p_i\,(p_j - \delta_{ij})$$

    Pros:
        - Takes costs or distances directly, with no negation.

    Cons:
        - Infinities swap roles: +inf is ignored, and -inf makes its row NaN.

    Use:
        For soft assignment to the nearest prototype or cluster.

    Args:
        x: The costs.
        axis: The axis or axes of a row, or None for all.
        where: A boolean mask of the entries to include. The other entries give 0.

    References:
        `torch.nn.Softmin`, https://pytorch.org/docs/stable/generated/torch.nn.Softmin.html

    Examples:
        >>> print(jact.softmin(jnp.array([1.0, 2.0, 3.0])))
        [0.6652 0.2447 0.09  ]
    """
    return _SOFTMIN(x, axis, where)


def _hardmax(rows: RowReducer, x: Array, mask: Array | None) -> Array:
    logits = rows.upcast(lax.stop_gradient(x), mask, -jnp.inf)
    is_selected = logits == rows.reduce_max(logits)
    for axis in rows.axes:
        index = lax.broadcasted_iota(jnp.int32, x.shape, axis)
        candidates = jnp.where(is_selected, index, jnp.iinfo(jnp.int32).max)
        first_index = jnp.min(
            candidates, rows.axes, keepdims=True, initial=jnp.iinfo(jnp.int32).max
        )
        is_selected &= index == first_index
    # 0, or NaN if the row holds a NaN or +inf.
    nan_or_zero = 0 * rows.reduce_sum(jnp.where(logits < jnp.inf, 0.0, logits))
    return apply_mask(rows.upcast(is_selected) + nan_or_zero, mask)


_HARDMAX = RowOp("hardmax", _hardmax)


@register_function("simplex")
def hardmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    r"""A one-hot row that marks the first largest entry.

    Formula:
        $$p_i = \begin{cases} 1 & i = \operatorname{argmax}_j x_j \\
        0 & \text{otherwise} \end{cases}$$

    Derivative:
        $$\frac{\partial p_i}{\partial x_j} = 0$$

    Pros:
        - An exact, discrete choice: the limit of softmax at zero temperature.

    Cons:
        - Passes no gradient, so nothing before it learns.

    Use:
        For inference, and for ONNX's `Hardmax`. To train through a choice, use
        `gumbel_softmax`.

    Args:
        x: The logits. A NaN or +inf makes its row NaN.
        axis: The axis or axes of a row, or None for all.
        where: A boolean mask of the entries to include. The other entries give 0.

    References:
        ONNX's `Hardmax`, https://onnx.ai/onnx/operators/onnx__Hardmax.html

    Examples:
        >>> print(jact.hardmax(jnp.array([1.0, 3.0, 3.0])))
        [0. 1. 0.]
    """
    return _HARDMAX(x, axis, where)


def _gumbel_softmax(
    hard: bool, rows: RowReducer, x: Array, mask: Array | None, key: Array, temperature: Array
) -> Array:
    wide = rows.promoted

    @checkpoint
    def draw_sample(x: Array, mask: Array | None, key: Array, temperature: Array) -> Array:
        logits = rows.upcast(x, mask, -jnp.inf)
        # Subtract the maximum first, since noise added to a large logit is lost to rounding.
        noisy = (logits - rows.reduce_max(logits)) + jax.random.gumbel(key, x.shape, wide.dtype)
        shifted, info = noisy - rows.reduce_max(noisy), jnp.finfo(wide.dtype)
        # Below this temperature the sample is one-hot, and 1 / temperature² would overflow.
        is_near_zero = temperature < 1e3 * math.sqrt(info.tiny)
        safe_temperature = jnp.where(is_near_zero, 1.0, temperature)
        # An entry with no weight would put 0 times inf into the temperature's gradient.
        is_excluded = (shifted == -jnp.inf) | (shifted < 2 * math.log(info.tiny) * safe_temperature)
        scaled = jnp.where(
            is_excluded, -jnp.inf, jnp.where(is_excluded, 0.0, shifted) / safe_temperature
        )
        soft, one_hot = compute_softmax(wide, scaled, mask), _hardmax(wide, noisy, mask)
        soft = jnp.where(is_near_zero, one_hot, soft)
        return one_hot + (soft - lax.stop_gradient(soft)) if hard else soft

    factor = make_nan_factor(temperature >= 0, wide.dtype)
    return draw_sample(
        dtypes.convert(rows.upcast(x) * factor, x.dtype), mask, key, temperature * factor
    )


# Near a temperature of 0 almost every sample is one-hot, and has no gradient.
_TEMPERATURE_DOMAIN = Interval("temperature", 0, substitute=0.05)
_GUMBEL = {
    hard: RowOp("gumbel_softmax", functools.partial(_gumbel_softmax, hard), "key", "temperature")
    for hard in (False, True)
}


@register_function("simplex")
def gumbel_softmax(
    x: ArrayLike,
    key: ArrayLike,
    temperature: ArrayLike = 1.0,
    hard: bool = False,
    axis: Axis = -1,
    where: ArrayLike | None = None,
) -> Array:
    r"""A differentiable sample from the categorical distribution with these logits.

    Formula:
        $$p = \operatorname{softmax}\left(\frac{x + g}{\tau}\right),
        \quad g_i \sim \operatorname{Gumbel}(0, 1)$$

    Derivative:
        $$\frac{\partial p_i}{\partial x_j} = \frac{p_i\,(\delta_{ij} - p_j)}{\tau}$$

    Pros:
        - Trains through a discrete choice with far less variance than REINFORCE.
        - With `hard=True` the sample is exactly one-hot, with the soft sample's gradient.

    Cons:
        - The gradient is biased. A low temperature trades that bias for variance.

    Use:
        For discrete latent variables, routing and architecture search.

    Args:
        x: The logits.
        key: A random key.
        temperature: The temperature $\tau$, at least 0: a number, or one for each row. At 0
            the sample is one-hot, and its gradient is 0.
        hard: Whether to return the one-hot sample.
        axis: The axis or axes of a row, or None for all.
        where: A boolean mask of the entries to include. The other entries give 0.

    References:
        Jang, Gu and Poole, "Categorical Reparameterization with Gumbel-Softmax" (2016),
        https://arxiv.org/abs/1611.01144

    Examples:
        >>> logits = jnp.array([0.0, 30.0, 0.0])
        >>> print(jact.gumbel_softmax(logits, jax.random.key(0), hard=True))
        [0. 1. 0.]
    """
    name = "gumbel_softmax"
    temperature = checks.check_array_like(name, "temperature", temperature)
    _TEMPERATURE_DOMAIN.check(name, {"temperature": temperature})
    op = _GUMBEL[checks.check_bool(name, "hard", hard, "Pass True or False.")]
    return op(x, axis, where, checks.check_random_key(name, key), temperature)


register_domains(gumbel_softmax, ["temperature"], [_TEMPERATURE_DOMAIN])
